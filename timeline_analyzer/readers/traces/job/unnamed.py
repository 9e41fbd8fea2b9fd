"""Finds the groups that a trace does not name: Gloo's without the recorder, DeepEP's, and NCCL's before 2024.

Two ranks can share a collective only if neither leaves it before the other has arrived. Their clocks may differ,
but one offset must fit all their collectives of one kind. Ranks of two groups that run side by side fail that test.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from ....recording.collective_kinds import ALLGATHER, BROADCAST, REDUCESCATTER
from ....recording.collectives import SMALL_BYTES
from ....recording.columns import Array
from ....recording.grouped import number_rows, places_within
from ....recording.roles import PIPELINE
from ..rank.collectives import NO_GROUP
from ..rank.groups import ProcessGroup
from ..rank.messages import NO_PEER
from ..rank.purposes import described_role
from .calls import Calls, GroupIndex
from .numbering import SLACK_US, Numbered

# Where the trace lists several groups, ranks whose spans miss each other by this much are of different ones.
_TIGHT_SLACK_US = 500


def name_groups(calls: Calls, traces: Sequence[Numbered], index: GroupIndex, world: int) -> None:
    """Fills `group` and `peer` in, as far as the traces allow."""
    choices = [list({group.ranks: group for group in trace.rank.configured_groups[::-1]}.values()) for trace in traces]
    _name_peers(calls, traces, choices, index, world)
    unnamed = np.flatnonzero((calls.group == NO_GROUP) & ~calls.is_transfer)
    kind = number_rows(calls.operation[unnamed], calls.role[unnamed], calls.bytes[unnamed] > SMALL_BYTES)
    for rows in (unnamed[kind == number] for number in range(kind.max(initial=-1) + 1)):
        group = np.full(len(traces), NO_GROUP, np.int32)
        for owners, found in _groups_of_one_kind(calls[rows], traces, choices, world):
            group[owners] = index.number(found)
        calls.group[rows] = group[calls.owner[rows]]
        _resize(calls, rows, np.array([known.size for known in index.groups])[calls.group[rows]])


def _name_peers(
    calls: Calls, traces: Sequence[Numbered], choices: list[list[ProcessGroup]], index: GroupIndex, world: int
) -> None:
    """These sends count their peer within a group that they do not name. In the right one, each meets a receive."""
    is_unnamed = calls.is_transfer & (calls.group == NO_GROUP) & (calls.peer == NO_PEER)
    rows_of = [own.start + np.flatnonzero(is_unnamed[own]) for own in calls.of_each(len(traces))]
    ends = {
        trace.number: set(zip(calls.peer_in_group[rows].tolist(), calls.is_send[rows].tolist(), strict=True))
        for trace, rows in zip(traces, rows_of, strict=True)
    }
    fits = cache(partial(_has_both_ends, ends))
    for rows, own in zip(rows_of, choices, strict=True):
        fitting = [group for group in own or [ProcessGroup("", range(world), world)] if len(rows) and fits(group.ranks)]
        fitting = [group for group in fitting if described_role(group.description) == PIPELINE] or fitting
        peers = [np.array(group.ranks)[calls.peer_in_group[rows]] for group in fitting]
        if peers and all((other == peers[0]).all() for other in peers):
            calls.peer[rows], calls.group[rows] = peers[0], index.number(min(fitting, key=lambda group: group.size))


def _has_both_ends(ends: dict[int, set[tuple[int, bool]]], ranks: Sequence[int]) -> bool:
    """`ends` has each traced rank's peers as places in its group, each with whether it sends to that peer."""
    for place, rank in enumerate(ranks):
        for peer, is_send in ends.get(rank, ()):
            if peer == place or not 0 <= peer < len(ranks):
                return False
            if ranks[peer] in ends and (place, not is_send) not in ends[ranks[peer]]:
                return False
    return len(ranks) > 0


def _groups_of_one_kind(
    calls: Calls, traces: Sequence[Numbered], choices: list[list[ProcessGroup]], world: int
) -> list[tuple[Array, ProcessGroup]]:
    """Each group, with its traces."""
    numbers = np.array([trace.number for trace in traces])
    column = number_rows(calls.step, places_within(number_rows(calls.owner, calls.step), calls.called_us))
    ready_us, end_us = np.full((2, len(traces), column.max() + 1), np.nan)
    ready_us[calls.owner, column], end_us[calls.owner, column] = calls.ready_us, calls.end_us
    counts = np.zeros((len(traces), calls.step.max() + 1), np.int64)
    np.add.at(counts, (calls.owner, calls.step), 1)
    step = np.zeros(column.max() + 1, np.int64)
    step[column] = calls.step

    found, left = [], np.unique(calls.owner)
    while len(left):
        first, own = left[0], choices[left[0]]
        fits = np.isin(numbers[left], own[0].ranks) if len(own) == 1 else np.ones(len(left), bool)
        if len(own) != 1:
            # A step in which their counts differ may have lost an event, so it proves nothing.
            is_usable = (counts[left] == counts[first])[:, step] & ~np.isnan(ready_us[first])
            lowest_us = np.where(is_usable, ready_us[first] - end_us[left], -np.inf).max(axis=1)
            highest_us = np.where(is_usable, end_us[first] - ready_us[left], np.inf).min(axis=1)
            is_possible = lowest_us <= highest_us + (_TIGHT_SLACK_US if own else SLACK_US)
            fits = is_usable.any(axis=1)
            if calls.operation[0] != BROADCAST and (is_possible & fits).sum() > 1:
                fits &= is_possible
        group = _best_group(numbers[left[fits]].tolist(), own, numbers.tolist(), int(calls.ranks[0]) or world)
        is_member = np.isin(numbers[left], group.ranks) & fits if group.ranks else fits
        is_member[0] = True
        found.append((left[is_member], group))
        left = left[~is_member]
    return found


def _best_group(fitting: list[int], choices: list[ProcessGroup], traced: list[int], size: int) -> ProcessGroup:
    """The largest listed group whose traced ranks all fit. Without one, those ranks make a group of their own."""
    unfit = set(traced) - set(fitting)
    possible = choices if len(choices) == 1 else [group for group in choices if unfit.isdisjoint(group.ranks)]
    if possible:
        return max(possible, key=lambda group: group.size)
    is_whole = len(traced) >= size and len(fitting) > 1
    if not unfit or not is_whole:
        # Some of its ranks are not known, so only its name can tell it from its siblings.
        return ProcessGroup(f"of rank {fitting[0]}" if unfit and fitting else "", (), size)
    return ProcessGroup("", tuple(sorted(fitting)), len(fitting))


def _resize(calls: Calls, rows: Array, size: Array) -> None:
    """Where the group was not known, a result's bytes were worked out for all ranks of the job."""
    assumed, operation = np.maximum(calls.ranks[rows], 1), calls.operation[rows]
    size = np.where(size > 0, size, calls.ranks[rows])
    factor = np.maximum(size, 1) / assumed
    factor = np.select([operation == ALLGATHER, operation == REDUCESCATTER], [factor, 1 / factor], 1)
    calls.bytes[rows] = np.rint(calls.bytes[rows] * factor)
    calls.ranks[rows] = size

"""Matches collectives by their group and their order, and sends with their receives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLREDUCE
from ....recording.columns import Array
from ....recording.grouped import group_max, number_rows, places_within
from ..rank.messages import NO_PEER
from .calls import Calls, GroupIndex, list_calls
from .numbering import SLACK_US, Numbered
from .offsets import find_offsets
from .unnamed import name_groups


@dataclass(frozen=True)
class Matching:
    traces: Sequence[Numbered]  # the reference comes first
    index: GroupIndex
    calls: Calls
    collective: Array  # for each call, a number that it shares with the other ranks' parts
    agrees: Array  # for each trace and step: it has that step whole, with its groups' collectives
    offset_us: Array  # for each trace: added to its times, this gives the reference's


def match_calls(traces: Sequence[Numbered], world: int) -> Matching:
    index = GroupIndex()
    calls = list_calls(traces, index)
    name_groups(calls, traces, index, world)
    numbers = np.array([trace.number for trace in traces])
    source, target = ends_of_transfers(calls, numbers)
    # A group's ranks call its collectives in one order. So do the two ends of the sends from one rank to another.
    channel = number_rows(calls.group, calls.operation, source, target, calls.tag)
    side = number_rows(channel, calls.owner, calls.is_send)
    sequence = places_within(number_rows(side, calls.step), calls.called_us)
    collective = number_rows(calls.step, channel, sequence)

    differs = _differences(calls, channel, side, len(traces[0].step))
    is_of_transfers, owner = (group_max(side, values, len(differs)) for values in (calls.is_transfer, calls.owner))
    has_step = np.array([trace.is_whole for trace in traces])
    # Sends that never add up were given the wrong peer. They stay unmatched, and spoil no step.
    never_agrees = is_of_transfers & (differs | ~has_step[owner]).all(axis=1)
    is_unmatched = np.isin(channel, channel[never_agrees[side]]) | (calls.is_transfer & (calls.peer == NO_PEER))
    differs[side[is_unmatched]] = False
    agrees = has_step.copy()
    np.logical_and.at(agrees, owner, ~differs)

    collective = _taken_apart(collective, is_unmatched)
    offset_us = find_offsets(calls, collective, np.isin(calls.step, np.flatnonzero(agrees.all(axis=0))), traces)
    collective = _taken_apart(collective, _are_impossible(calls, collective, offset_us))
    return Matching(traces, index, calls, collective, agrees, offset_us)


def ends_of_transfers(calls: Calls, numbers: Array) -> tuple[Array, Array]:
    """The ranks that send and that receive. Both are NO_PEER for a collective."""
    own = np.where(calls.is_transfer, numbers[calls.owner], NO_PEER)
    return np.where(calls.is_send, own, calls.peer), np.where(calls.is_send, calls.peer, own)


def _differences(calls: Calls, channel: Array, side: Array, steps: int) -> Array:
    """For each side of a channel and each step: it has another count of calls than that channel's first side."""
    counts = np.zeros((side.max(initial=-1) + 1, steps), np.int32)
    np.add.at(counts, (side, calls.step), 1)
    channel_of_side = group_max(side, channel, len(counts))
    differs: Array = counts != counts[np.searchsorted(channel_of_side, channel_of_side)]
    return differs


def _are_impossible(calls: Calls, collective: Array, offset_us: Array) -> Array:
    """The match is wrong if a rank left long before another one arrived, or if they sum tensors of other sizes."""
    shift_us, count = offset_us[calls.owner], collective.max(initial=-1) + 1
    ready_us = group_max(collective, calls.ready_us + shift_us, count, np.iinfo(np.int64).min)[collective]
    is_too_early = calls.awaits_all & (calls.end_us + shift_us < ready_us - SLACK_US)
    is_smaller = (calls.bytes > 0) & (calls.bytes < group_max(collective, calls.bytes, count)[collective])
    return np.isin(collective, collective[is_too_early | (is_smaller & (calls.operation == ALLREDUCE))])


def _taken_apart(collective: Array, chosen: Array) -> Array:
    """Each of the chosen calls gets a number of its own."""
    return number_rows(collective, np.cumsum(chosen) * chosen) if chosen.any() else collective

"""Matches steps and collectives across ranks, and aligns the ranks' clocks on the collectives' ends."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLGATHER, ALLREDUCE, BARRIER, REDUCESCATTER, SENDRECV
from ....recording.columns import Array
from ..rank.reduction import Rank

# None of these can end on any rank before all have arrived. An alltoall's and a broadcast's ends can be far apart.
_SYNCHRONISING = (ALLREDUCE, ALLGATHER, REDUCESCATTER, BARRIER)
# Steps with no numbers are tried against each other up to this far apart.
_LARGEST_SHIFT = 50
# A shift beats the one that the hosts' clocks suggest if it fits this many steps this many times as well.
_FEWEST_FITTED, _BETTER_FIT = 4, 3
# Two ranks' spans may miss each other by this much, and still be of one collective.
SLACK_US = 10_000
# The distance between two ranks' ends of a step varies by less than this share of the step.
_DRIFT_SHARE = 0.1


@dataclass(frozen=True)
class Match:
    """A rank's trace against the reference, which is the lowest rank's."""

    rank: Rank
    offset_us: int  # added to its times, this gives the reference's
    row: Array  # for each of the reference's collectives, its own, or -1
    step: Array  # the same for steps
    agrees: Array  # for each of the reference's steps: it has that step whole, with the same collectives


def match(rank: Rank, reference: Rank) -> Match:
    step = _same_steps(rank, reference)
    row, agrees = np.full(len(reference.collectives), -1), step >= 0
    agrees[agrees] = rank.is_whole[step[agrees]]
    if rank is reference:
        return Match(rank, 0, np.arange(len(row)), step, agrees)

    own, groups = by_step_and_kind(rank), set(rank.collectives.group.tolist())
    for index, kinds in by_step_and_kind(reference).items():
        for (group, operation), rows in kinds.items():
            counterparts = own[step[index]][group, operation] if step[index] >= 0 else []
            if len(counterparts) == len(rows):
                row[rows] = counterparts
            elif group in groups:
                agrees[index] = False
    offset_us = _offset_us(rank, reference, row)
    return Match(rank, offset_us, _without_impossible(rank, reference, row, offset_us), step, agrees)


def is_of_another_attempt(entry: Match, reference: Rank) -> bool:
    """Its steps have the reference's numbers. But they ran at another time of day, and at another pace.

    A wrong clock explains the first, but not the second: the ranks of one job end their steps together.
    """
    rank, common = entry.rank, np.flatnonzero(entry.agrees)
    if len(common) < 2:
        return False
    distances_us = _step_ends_us(rank)[entry.step[common]] - _step_ends_us(reference)[common]
    step_us = np.median(reference.marks.end_us - reference.marks.begin_us)
    is_at_another_time = abs(np.median(distances_us)) > reference.end_us - reference.begin_us
    return bool(is_at_another_time and _jitter(distances_us) > max(SLACK_US, _DRIFT_SHARE * step_us))


def by_step_and_kind(rank: Rank) -> dict[int, dict[tuple[str, int], list[int]]]:
    """A group's ranks call its collectives in one order. Sends have no such order, and stay unmatched."""
    rows: dict[int, dict[tuple[str, int], list[int]]] = defaultdict(lambda: defaultdict(list))
    collectives = rank.collectives
    for row in np.argsort(collectives.called_us, kind="stable").tolist():
        if rank.step[row] >= 0 and collectives.operation[row] != SENDRECV:
            rows[int(rank.step[row])][str(collectives.group[row]), int(collectives.operation[row])].append(row)
    return rows


def _same_steps(rank: Rank, reference: Rank) -> Array:
    if rank.is_numbered and reference.is_numbered:
        index_of = {number: index for index, number in enumerate(rank.marks.number.tolist())}
        return np.array([index_of.get(number, -1) for number in reference.marks.number.tolist()], np.int64)
    step = np.arange(len(reference.marks)) + (0 if rank is reference else _shift(rank, reference))
    return np.where((step >= 0) & (step < len(rank.marks)), step, -1)


def _shift(rank: Rank, reference: Rank) -> int:
    """How many more steps its trace holds before the reference's first.

    Steps differ a little in length, and end on all ranks at once. So at the right shift, the ends keep their distance.
    """
    own_us, other_us = _step_ends_us(rank), _step_ends_us(reference)
    distances_us: dict[int, Array] = {}
    for shift in sorted(range(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1), key=abs):
        mine, theirs = own_us[max(shift, 0) :], other_us[max(-shift, 0) :]
        if count := min(len(mine), len(theirs)):
            distances_us[shift] = mine[:count] - theirs[:count]
    if not distances_us:
        return 0
    usual = min(distances_us, key=lambda shift: abs(np.median(distances_us[shift])))
    if abs(np.median(distances_us[usual])) > np.median(reference.marks.end_us - reference.marks.begin_us) / 2:
        usual = 0  # the clocks are of no help
    fitted = [shift for shift, distances in distances_us.items() if len(distances) >= _FEWEST_FITTED]
    if not fitted:
        return usual
    misfit = {shift: _jitter(distances_us[shift]) for shift in fitted}
    best = min(fitted, key=lambda shift: misfit[shift])
    return best if usual not in misfit or _BETTER_FIT * misfit[best] < misfit[usual] else usual


def _jitter(distances_us: Array) -> float:
    return float(np.abs(distances_us - np.median(distances_us)).mean())


def _step_ends_us(rank: Rank) -> Array:
    """When each step's gradients had been exchanged, on its host's clock."""
    ends_us = rank.marks.begin_us.copy()
    chosen = rank.collectives.is_gradient & (rank.step >= 0)
    np.maximum.at(ends_us, rank.step[chosen], rank.collectives.end_us[chosen])
    return ends_us + rank.epoch_us


def _offset_us(rank: Rank, reference: Rank, row: Array) -> int:
    operation = reference.collectives.operation
    for chosen in ((row >= 0) & np.isin(operation, _SYNCHRONISING), row >= 0):
        if chosen.any():
            return int(np.median(reference.collectives.end_us[chosen] - rank.collectives.end_us[row[chosen]]))
    return rank.epoch_us - reference.epoch_us


def _without_impossible(rank: Rank, reference: Rank, row: Array, offset_us: int) -> Array:
    """A trace may not name its groups. Then two ranks' collectives can look alike, and be of different groups."""
    if not len(rank.collectives):
        return row
    own, other = rank.collectives[row], reference.collectives
    gap_us = np.maximum(own.ready_us + offset_us - other.end_us, other.ready_us - own.end_us - offset_us)
    return np.where(np.isin(other.operation, _SYNCHRONISING) & (gap_us > SLACK_US), -1, row)

"""Which steps of two ranks' traces are the same."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array
from ..rank.reduction import Rank

# Steps with no numbers are tried against each other up to this far apart.
_LARGEST_SHIFT = 50
# A shift beats the one that the hosts' clocks suggest if it fits this many steps this many times as well.
_FEWEST_FITTED, _BETTER_FIT = 4, 3
# Two ranks' spans may miss each other by this much, and still be of one collective.
SLACK_US = 10_000
# The distance between two ranks' ends of a step varies by less than this share of the step.
_DRIFT_SHARE = 0.1


@dataclass(frozen=True)
class Numbered:
    """A rank's trace against the reference, which is the lowest rank's."""

    rank: Rank
    step: Array  # for each of the reference's steps, its own, or -1
    is_whole: Array  # for each of the reference's steps: it has that step, and no event of it is lost

    @property
    def number(self) -> int:
        return self.rank.number or 0


def number_steps(rank: Rank, reference: Rank) -> Numbered:
    step = _same_steps(rank, reference)
    return Numbered(rank, step, np.append(rank.is_whole, False)[step])


def is_of_another_attempt(entry: Numbered, reference: Rank) -> bool:
    """Its steps have the reference's numbers. But they ran at another time of day, and at another pace.

    A wrong clock explains the first, but not the second: the ranks of one job end their steps together.
    """
    rank, common = entry.rank, np.flatnonzero(entry.is_whole)
    if len(common) < 2:
        return False
    distances_us = _step_ends_us(rank)[entry.step[common]] - _step_ends_us(reference)[common]
    step_us = np.median(reference.marks.end_us - reference.marks.begin_us)
    is_at_another_time = abs(np.median(distances_us)) > reference.end_us - reference.begin_us
    return bool(is_at_another_time and _jitter(distances_us) > max(SLACK_US, _DRIFT_SHARE * step_us))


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

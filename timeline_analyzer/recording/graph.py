"""Who waits for whom: the order in which all ranks' collectives depend on each other.

A segment is a run of collectives of the same ranks, with no wait between them. A leg is one rank's part in a segment.
A leg counts from the end of the last segment that its rank waited for. Its transfers follow the earlier ones.

    rank 0    [ A ]--+--[ C ]--+--[ D ]        A and B are of two groups. C and D are of all ranks.
    rank 1    [ A ]--+         |               C waits for A and B, so its level is 1.
    rank 2    [ B ]--+--[ C ]--+--[ D ]        All ranks wait for C, so it is a barrier.
    rank 3    [ B ]--+                         D counts from that barrier, so its level is 0 again.

Segments of one level do not depend on each other, so they are replayed at once, in all steps together.
A job with one group has only barriers, and so only one level.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .collectives import Collectives
from .columns import Array, changes
from .steps import Steps

_NONE = -1


@dataclass(frozen=True)
class _Level:
    legs: Array  # those of one segment follow each other
    first_legs: Array  # for each segment, an index into `legs`
    segments: Array


class Graph:
    """Each array has a value for each leg, unless its comment says otherwise."""

    def __init__(self, collectives: Collectives, steps: Steps, collective: Array, rank: Array, least_wait: int) -> None:
        """`collective` and `rank` are the operations' columns. A step ends with the first rank's last collective."""
        waits, step = collectives.waits >= least_wait, collectives.step[collective]
        begins_step = changes(step) | changes(rank)
        members = np.bincount(collective, minlength=len(collectives))
        begins_segment = ~_continues(collective, begins_step, waits, members)
        begins_leg = begins_segment[collective]

        self.first_row: Array = np.flatnonzero(begins_leg)
        self.last_row: Array = np.append(self.first_row[1:], len(collective)) - 1
        self.of_row: Array = np.cumsum(begins_leg, dtype=np.int32) - 1  # for each operation, its leg
        self.ends_step: Array = np.append(begins_step[self.first_row][1:], True)
        self._segment: Array = (np.cumsum(begins_segment, dtype=np.int32) - 1)[collective[self.first_row]]
        self._segments = int(begins_segment.sum())

        legs, is_first = np.arange(len(self.first_row)), begins_step[self.first_row]
        last_collective, leg_step = collective[self.last_row], step[self.first_row]
        is_awaited = waits[last_collective]
        previous = np.where(is_first, _NONE, legs - 1)
        awaited = np.append(_NONE, np.maximum.accumulate(np.where(is_awaited, legs, _NONE))[:-1])
        awaited[awaited < np.maximum.accumulate(legs * is_first)] = _NONE
        # The operation that its rank last waited for in this step, or -1.
        self.awaited_row: Array = np.where(awaited == _NONE, _NONE, self.last_row[awaited])

        is_barrier = is_awaited & (members[last_collective] == np.count_nonzero(changes(rank)))
        is_closing = (rank[self.first_row] == rank[0]) & (is_barrier | self.ends_step)
        self._closing, self._closing_step = self._segment[is_closing], leg_step[is_closing]
        # The segments that it depends on. What follows a barrier counts from 0, so it depends on none.
        self._awaited, self._previous = (
            np.where((earlier == _NONE) | is_barrier[earlier], _NONE, self._segment[earlier])
            for earlier in (awaited, previous)
        )
        self._levels = self._find_levels()

        end_us = np.maximum.reduceat(collectives.end_at_us[collective], self.first_row)
        latest_end_us = np.zeros(self._segments, np.int64)
        latest_end_us[self._segment] = end_us
        latest_end_us[self._closing] = np.maximum.accumulate(latest_end_us[self._closing])
        awaited_end_us = np.where(awaited == _NONE, steps.begin_us[leg_step], latest_end_us[self._segment[awaited]])
        # In the recording, the wait before it ended then.
        self.begin_us: Array = np.clip(awaited_end_us, steps.begin_us[leg_step], steps.end_us[leg_step])

    def _find_levels(self) -> list[_Level]:
        level = np.zeros(self._segments + 1, np.int32)
        level[_NONE] = -1
        by_segment = np.argsort(self._segment, kind="stable")
        first_legs = np.flatnonzero(np.append(changes(self._segment[by_segment]), True))
        previous = self._previous[by_segment]
        for segment in np.unique(self._segment[self._previous != _NONE]).tolist():
            level[segment] = 1 + level[previous[first_legs[segment] : first_legs[segment + 1]]].max()

        of_leg = level[self._segment[by_segment]]
        order = np.argsort(of_leg, kind="stable")
        levels = []
        for legs in np.split(by_segment[order], np.flatnonzero(np.diff(of_leg[order])) + 1):
            firsts = np.flatnonzero(changes(self._segment[legs]))
            levels.append(_Level(legs, firsts, self._segment[legs[firsts]]))
        return levels

    def step_lengths_us(self, transfers_end_us: Array, busy_us: Array, work_end_us: Array) -> Array:
        """The longest path through each step.

        From a leg's start, its transfers would end after `transfers_end_us`, were its rank the only one and its link
        free. They keep the link busy for `busy_us`. The rank's own work beside them ends after `work_end_us`.
        """
        link_free_us, goes_on_us = np.zeros((2, self._segments + 1))  # the last value stands for no segment
        for level in self._levels:
            legs = level.legs
            start_us = goes_on_us[self._awaited[legs]]
            end_us = np.maximum(start_us + transfers_end_us[legs], link_free_us[self._previous[legs]] + busy_us[legs])
            done_us = np.maximum(end_us, start_us + work_end_us[legs])
            link_free_us[level.segments] = np.maximum.reduceat(end_us, level.first_legs)
            goes_on_us[level.segments] = np.maximum.reduceat(done_us, level.first_legs)
        return np.bincount(self._closing_step, goes_on_us[self._closing])


def _continues(collective: Array, begins_step: Array, waits: Array, members: Array) -> Array:
    """For each collective, whether it follows one of the same ranks, which they did not wait for."""
    previous = np.roll(collective, 1)
    of_one_member = np.zeros(len(waits), collective.dtype)
    of_one_member[collective] = previous
    follows = ~begins_step & ~waits[previous] & (previous == of_one_member[collective])
    follows &= members[previous] == members[collective]
    continues: Array = np.bincount(collective, follows, len(waits)) == members
    return continues

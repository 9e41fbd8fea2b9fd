"""Finds the points at which the program waits for its collectives. Horovod marks none of them.

The program can only have waited where it asked for nothing more until the collective had ended.
Such a place is called quiet here. Whether it did wait at a quiet place is judged by what the collective is,
and by how the next request moves from step to step.
"""

from __future__ import annotations

import numpy as np

from ....recording.collective_kinds import ALLGATHER
from ....recording.collectives import GOES_ON, PROBABLY_GOES_ON, PROBABLY_WAITS, SMALL_BYTES, WAITS
from ....recording.columns import Array, changes
from ....recording.grouped import deviation, group_count, group_deviation, group_quantile
from ....recording.steps import Steps
from ....recording.table import LONG_CYCLE_US
from .calls import Calls
from .queue_polls import USUAL_EXIT_SHARE, QueuePolls

# A habit of the program shows in at least this share of the steps.
_HABIT_SHARE = 0.8
# One distance is steady beside another if it varies less than half as much, and the other varies this much at least.
_STEADY_FACTOR, _LEAST_VARIATION_US = 2, 500
# A pause among the gradients is a new forward pass if it is this many times their usual spacing,
# and this share of the time before the step's first gradient. From half of that share, it may be one.
_PAUSE_SPACINGS, _PAUSE_SHARE = 3, 0.4
# The statistics of a synchronised batch norm are no larger than this, and come in a row of at least this many.
STATISTICS_BYTES, _SHORTEST_RUN = 16 << 10, 3
# A call that follows the one before at once is seen within this many cycles.
_AT_ONCE_CYCLES = 2.5


def find_waits(calls: Calls, steps: Steps, polls: QueuePolls) -> Array:
    """For each call, a value from GOES_ON to WAITS."""
    pattern = _Pattern(calls, steps, polls)
    waits = np.full(len(calls), GOES_ON, np.uint8)
    follows_end, ignores_end = pattern.steadiness()

    pause_share = pattern.pause_share()
    waits[(pause_share >= _PAUSE_SHARE / 2) | pattern.maybe_one_by_one()] = PROBABLY_GOES_ON
    waits[pause_share >= _PAUSE_SHARE] = PROBABLY_WAITS
    # A long cycle hides pauses. But no poll would cut exactly between two networks in every step by chance.
    if polls.cycle_us >= LONG_CYCLE_US:
        waits[pattern.always_quiet & calls.ends_family] = PROBABLY_WAITS
    # Outside an optimizer, Horovod's usual calls block.
    is_own_call = (calls.gradient_tensors < calls.tensors) | (calls.operation == ALLGATHER)
    waits[is_own_call & pattern.always_quiet] = PROBABLY_WAITS
    is_small = calls.transfer_us <= 2 * polls.cycle_us
    is_small |= (calls.bytes > 0) & (calls.bytes <= SMALL_BYTES)
    waits[is_own_call & pattern.always_quiet & is_small] = WAITS

    waits[(waits > GOES_ON) & (follows_end | pattern.brings_ranks_level(idle_factor=0.2))] = WAITS
    waits[(waits < WAITS) & ignores_end] = GOES_ON
    waits[follows_end & pattern.link_was_idle] = WAITS
    waits[pattern.always_alone & pattern.brings_ranks_level(idle_factor=3)] = WAITS
    waits[pattern.one_by_one() | calls.ends_update] = WAITS
    waits[~pattern.quiet] = GOES_ON
    waits[calls.ends_step] = WAITS
    return waits


class _Pattern:
    """The distances around each call, and the habits of its place in the step."""

    def __init__(self, calls: Calls, steps: Steps, polls: QueuePolls) -> None:
        self._calls, self._steps, self._polls = calls, steps, polls
        self._place = calls.places()
        self._end_us = np.maximum.accumulate(calls.end_us)
        first_request_from_here_us = np.minimum.accumulate(calls.requested_us[::-1])[::-1]
        self._next_request_us = np.append(first_request_from_here_us[1:], self._end_us[-1])
        self._idle_us = self._next_request_us - self._end_us
        self.quiet: Array = (self._idle_us >= 0) & ~calls.ends_step

        # A call outside the optimizer need not come in every step.
        steps_with_place = np.where(self._place % 2, group_count(self._place), len(steps))
        self._habit = _HABIT_SHARE * steps_with_place
        self.always_quiet: Array = self.quiet & self._is_habit(self.quiet)
        self.link_was_idle: Array = self._usual(self._idle_us) > np.maximum(
            USUAL_EXIT_SHARE * self._usual(calls.host_stage_us), _AT_ONCE_CYCLES * polls.cycle_us
        )
        is_alone = (calls.tensors == 1) & (group_count(polls.of_collective) == 1)
        self.always_alone: Array = self.always_quiet & self._is_habit(is_alone)

    def _is_habit(self, happened: Array) -> Array:
        is_habit: Array = group_count(self._place, happened) >= self._habit
        return is_habit

    def _usual(self, values: Array) -> Array:
        return group_quantile(self._place, values, 0.5)

    def steadiness(self) -> tuple[Array, Array]:
        """Whether the next call keeps a steady distance from this one's end, and whether from its start instead.

        Say that a transfer takes 100, 130 and 110 ms in three steps. If the next call comes 140, 170 and 150 ms
        after its start, the program waited for it. If it comes after 180 ms each time, it did not.
        """
        next_us = np.append(self._calls.negotiated_us[1:], self._end_us[-1])
        from_end_us = group_deviation(self._place, next_us - self._end_us)
        from_start_us = group_deviation(self._place, next_us - self._calls.negotiated_us)
        # A long cycle rounds the next call's time, which then says nothing.
        is_clear = np.maximum(from_end_us, from_start_us) > max(_LEAST_VARIATION_US, self._polls.cycle_us / 2)
        is_clear &= self.always_quiet
        follows_end = is_clear & (_STEADY_FACTOR * from_end_us < from_start_us)
        return follows_end, is_clear & (_STEADY_FACTOR * from_start_us < from_end_us)

    def pause_share(self) -> Array:
        """The pause after a gradient, as a share of the time before the step's first gradient; 0 for a usual one."""
        calls = self._calls
        is_gradient = calls.gradient_tensors > 0
        first = np.flatnonzero(is_gradient)[changes(calls.step[is_gradient])]
        wait_ended_us = np.maximum(np.append(0, self._end_us[:-1])[first], self._steps.begin_us)
        opening_us = max(float(np.median(calls.requested_us[first] - wait_ended_us)), self._polls.cycle_us)
        pauses_us = np.maximum(self._idle_us[is_gradient & ~calls.ends_step], 0)
        spacing_us = float(np.median(pauses_us)) if len(pauses_us) > 2 * len(self._steps) else 0
        usual_us = self._usual(self._idle_us)
        is_long = usual_us > max(_PAUSE_SPACINGS * spacing_us, self._polls.cycle_us)
        return np.where(self.always_quiet & is_gradient & is_long, usual_us / opening_us, 0)

    def one_by_one(self) -> Array:
        """Runs of single tensors that are never fused or queued, which an optimizer's gradients would be.

        They are blocking calls if they are tiny, if each follows the one before at once, or if each follows the
        end of the one before at a steady distance.
        """
        calls = self._calls
        alone = self.always_alone & (calls.gradient_tensors > 0)
        blocks = _in_runs(alone & (calls.bytes <= STATISTICS_BYTES))
        usual_idle_us = self._usual(self._idle_us)
        # A few of an optimizer's gradients can come one cycle apart by chance, but not nearly all of them.
        at_once = alone & (usual_idle_us <= _AT_ONCE_CYCLES * self._polls.cycle_us)
        if at_once.sum() >= max(_HABIT_SHARE * (calls.gradient_tensors.sum() - len(self._steps)), 1):
            blocks |= _in_runs(alone)
        spaced = _in_runs(alone & ~at_once)
        if spaced.any():
            idle_variation_us = max(deviation(self._idle_us[spaced]), _LEAST_VARIATION_US)
            spacing_variation_us = deviation((self._next_request_us - calls.negotiated_us)[spaced])
            if _STEADY_FACTOR**2 * idle_variation_us < spacing_variation_us:
                blocks |= spaced
        return blocks

    def maybe_one_by_one(self) -> Array:
        """Runs of single tensors whose pauses could all be another rank's late exit from the transfer before."""
        alone = _in_runs(self.always_alone & (self._calls.gradient_tensors > 0))
        limit_us = self._usual(self._calls.host_stage_us) + _AT_ONCE_CYCLES * self._polls.cycle_us
        explained = alone & (self._usual(self._idle_us) <= limit_us)
        most = _HABIT_SHARE * (self._calls.gradient_tensors.sum() - len(self._steps))
        result: Array = alone & (explained.sum() >= most)
        return result

    def brings_ranks_level(self, idle_factor: float) -> Array:
        """The ranks were apart before the call, and level after it. Only waiting brings that about.

        They must have been apart for `idle_factor` times the pause after the call, or noise would explain it.
        """
        apart_us = self._calls.negotiated_us - self._calls.requested_us
        were_apart = apart_us > idle_factor * self._idle_us + _AT_ONCE_CYCLES * self._polls.cycle_us
        are_level = np.append(apart_us[1:], 0) < apart_us / 3
        result: Array = were_apart & are_level
        return result


def _in_runs(chosen: Array) -> Array:
    in_runs: Array = chosen & (group_count(np.cumsum(changes(chosen))) >= _SHORTEST_RUN)
    return in_runs

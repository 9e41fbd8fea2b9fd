"""Divides a recording into training steps: a new one starts when a gradient comes round again."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array, changes, stable_order
from ....recording.grouped import group_max, running_sum
from ....recording.intervals import Intervals
from ....recording.steps import PHASES, Steps
from ..decoding.trace import Trace
from .gradients import Gradients, find_gradients

# Graphs, communicators and buffers are still being built in these.
_WARM_UP_STEPS, _LONG_RUN_STEPS = 3, 10
# A metric that is logged now and then adds little to a step. Validation makes it this many times as long, or more.
_INTERRUPTED_FACTOR = 1.5


@dataclass
class Division:
    """A trace's steps, and which of its collectives make them up."""

    steps: Steps
    gradients: Gradients
    of_collective: Array  # each collective's step, or -1 before the first step and after the last
    gradient_tensors: Array  # how many of each collective's tensors are gradients
    ends_update: Array  # it is the last of one update of a network that is updated several times a step


def find_steps(trace: Trace, first_number: int = 0) -> Division:
    """With `first_number`, the trace is a later part of a recording. It begins where the step before that one ends."""
    gradients = find_gradients(trace)
    collectives, members = trace.collectives, trace.members
    last_carrier, disturbed = _step_bounds(trace, gradients, begins_a_step=first_number > 0)
    repeated_tensors = np.bincount(members.collective[gradients.repeated_rows], minlength=len(collectives))
    gradient_tensors = np.bincount(members.collective[gradients.rows], minlength=len(collectives)) + repeated_tensors

    of_collective = np.searchsorted(last_carrier, np.arange(len(collectives))).astype(np.int32)
    of_collective[of_collective == len(last_carrier)] = -1
    if len(last_carrier):
        of_collective[: np.argmax(gradient_tensors > 0)] = -1
    count = len(last_carrier)
    carriers = np.flatnonzero((of_collective >= 0) & (gradient_tensors > 0))
    end_us = np.maximum.accumulate(group_max(of_collective[carriers], collectives.end_us[carriers], count))
    begin_us = np.append(collectives.requested_us[carriers[:1]], end_us[:-1])

    number = _numbers(trace, end_us, first_number)
    warm_up = _WARM_UP_STEPS if first_number + count >= _LONG_RUN_STEPS else min(count, 1 + count // 6)
    warm_up = max(warm_up - first_number, 1)
    usable = ~disturbed & (np.arange(count) >= warm_up) & (end_us > begin_us)
    usable[1:] &= ~disturbed[:-1]  # its begin is in doubt too
    other_collectives = np.bincount(of_collective[(of_collective >= 0) & (gradient_tensors == 0)], minlength=count)
    interrupted = _interrupted(usable, end_us - begin_us, other_collectives)
    steps = Steps(
        number=number,
        begin_us=begin_us,
        end_us=end_us,
        bytes=np.bincount(of_collective[carriers], collectives.bytes[carriers], count).astype(np.int64),
        measured=usable & ~interrupted,
        interrupted=interrupted,
        phase_us=_split_by_phase(trace, begin_us, end_us),
        queue_wait_us=trace.phases["queue"].within(begin_us, end_us),
    )
    network_size = np.count_nonzero(np.bincount(members.tensor[gradients.repeated_rows]))
    so_far = running_sum(np.cumsum(changes(of_collective)), repeated_tensors)
    ends_update = (repeated_tensors > 0) & (so_far % max(network_size, 1) == 0)
    return Division(steps, gradients, of_collective, gradient_tensors, ends_update)


def _numbers(trace: Trace, end_us: Array, first_number: int) -> Array:
    """After a gap, the steps keep the numbers that they had in the whole timeline."""
    number = first_number + np.arange(len(end_us))
    for at_us, gap in trace.gaps:
        after, named = np.searchsorted(end_us, [at_us + 1, gap.step_end_us])
        if named < len(number):
            number[after:] += max(gap.step - number[named], 0)
    return number


def _step_bounds(trace: Trace, gradients: Gradients, begins_a_step: bool) -> tuple[Array, Array]:
    """For each step, its last gradient collective, and whether damage has touched it."""
    owner = trace.members.collective[gradients.rows]
    firsts = np.flatnonzero(changes(owner))
    carriers = owner[firsts]
    starts, disturbed = _step_starts(trace, gradients, firsts, carriers, begins_a_step)
    stops = np.append(starts[1:], len(carriers))[: len(starts)]
    if _is_cut_off(np.diff(firsts[starts], append=len(owner)), trace):
        stops, disturbed = stops[:-1], disturbed[:-1]
    return carriers[stops - 1], disturbed


def _interrupted(usable: Array, length_us: Array, other_collectives: Array) -> Array:
    """The steps that hold collectives which most steps lack, and that take much longer too."""
    if not usable.any():
        return usable
    has_more = other_collectives > np.quantile(other_collectives[usable], 0.25, method="lower")
    usual_us = np.median(length_us[usable & ~has_more])
    interrupted: Array = usable & has_more & (length_us > _INTERRUPTED_FACTOR * usual_us)
    return interrupted


def _is_cut_off(counts: Array, trace: Trace) -> bool:
    if len(counts) > 1:
        return bool(counts[-1] < counts[-4:-1].max())
    return len(counts) == 1 and trace.open_spans > 0


def _step_starts(
    trace: Trace, gradients: Gradients, firsts: Array, carriers: Array, begins_a_step: bool
) -> tuple[Array, Array]:
    """Which gradient collectives start a step, and which of those steps damage has touched.

    Take collectives that carry the gradients (a b) (c) (b) (a c). For each, `previous` is the latest collective that
    held one of its gradients, or one of an earlier collective's: -1, -1, 0, 1. A step that starts at collective 0
    lasts until `previous` reaches 0, so the next step starts at collective 2.
    """
    count = len(carriers)
    if not count:
        return np.zeros(0, np.int64), np.zeros(0, bool)
    carrier_of = np.repeat(np.arange(count, dtype=np.int32), np.diff(firsts, append=len(gradients.key)))
    order = stable_order(gradients.key)
    previous = np.empty(len(order), np.int32)
    previous[order] = np.where(changes(gradients.key[order]), -1, np.roll(carrier_of[order], 1))
    previous = np.maximum.reduceat(previous, firsts)
    previous[changes(gradients.generation[firsts])] = count
    previous = np.maximum.accumulate(np.minimum(previous, np.arange(count) - 1))
    next_start = np.searchsorted(previous, np.arange(count))

    begin_us = trace.collectives.begin_us[carriers]
    reach_us = np.maximum.accumulate(trace.collectives.end_us[carriers])
    idle_us = begin_us - np.append(0, reach_us[:-1])
    damage_us = trace.breaks_us

    def after_longest_pause(start: int) -> int:
        """Where the count of gradients cannot be trusted, the forward pass shows where a step starts."""
        stop = min(int(next_start[start]), count - 1)
        return start + 1 + int(np.argmax(idle_us[start + 1 : stop + 1])) if stop > start else count

    starts, disturbed = [], []
    # The job's first step is never cached, so without ticks the recording began later, perhaps in mid-step.
    start, begins_a_step = 0, begins_a_step or bool(trace.members.ticked[gradients.rows[0]])
    while start < count:
        stop = int(next_start[start])
        hit = False
        if damage_us:
            last = bisect_right(damage_us, int(reach_us[stop - 1])) - 1
            hit = last >= 0 and damage_us[last] >= (reach_us[start - 1] if start else begin_us[0])
            if hit and stop < count:
                stop = after_longest_pause(
                    min(max(start, int(np.searchsorted(begin_us, damage_us[last])) - 1), stop - 1)
                )
        if not start and not begins_a_step and stop < count:
            stop = after_longest_pause(0)
        starts.append(start)
        disturbed.append(hit)
        start = stop
    return np.array(starts), np.array(disturbed)


def _split_by_phase(trace: Trace, begin_us: Array, end_us: Array) -> Array:
    claimed = Intervals.empty()
    claimed_us = []
    for phase in PHASES[:-1]:
        claimed |= trace.phases[phase]
        claimed_us.append(claimed.within(begin_us, end_us))
    return np.diff(np.column_stack([*claimed_us, end_us - begin_us]), prepend=0)

"""Splits a rank's own time into input, forward, backward and optimizer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals
from ....recording.profile import WORK_PHASES
from .device import Device
from .spans import Spans, as_columns, as_intervals

INPUT, FORWARD, BACKWARD, OPTIMIZER = range(len(WORK_PHASES))
# A CPU that is merely slow still launches a kernel this often.
_LONGEST_LAUNCH_US = 1_000


def phase_changes(spans: Spans) -> tuple[Array, Array]:
    """The times at which the CPU entered a phase, and those phases. Time with no name stays in the phase before it.

    So the loss counts as forward, and whatever lies between an update and the next forward pass counts as input.
    """
    named = spans.named
    backward, updates = Intervals.of(*as_columns(spans.backward)), as_intervals(named["optimizer"])
    # A closure's forward pass, if it has no mark, must not count as the update.
    hides_forward = (backward.within(updates.begin_us, updates.end_us) > 0) & (not named["forward"])
    is_in_backward = backward.within(updates.begin_us, updates.begin_us + 1) > 0
    starts = [
        (INPUT, [0, *(span.end_us for span in named["optimizer"])]),
        (OPTIMIZER, updates.begin_us[is_in_backward | ~hides_forward].tolist()),
        (INPUT, [span.begin_us for span in named["loader"]]),
        (FORWARD, [span.begin_us for span in named["forward"]] or [span.end_us for span in named["loader"]]),
        (BACKWARD, as_columns(spans.backward)[0].tolist()),
        *_after_backward_passes(spans, backward, updates),
    ]
    times_us = np.concatenate([np.array(times, np.int64) for _, times in starts])
    phases = np.concatenate([np.full(len(times), phase) for phase, times in starts])
    order = np.argsort(times_us, kind="stable")
    is_change = np.diff(phases[order], prepend=-1) != 0
    return times_us[order][is_change], phases[order][is_change]


def _after_backward_passes(spans: Spans, backward: Intervals, updates: Intervals) -> list[tuple[int, list[int]]]:
    """The phases that begin at the end of a backward pass, with no span of their own.

    With step(closure), the passes run inside the optimizer's span, and the update follows them.
    Under accumulation, the next batch is fetched between a backward pass and the next forward pass.
    """
    forward_us = np.array([span.begin_us for span in spans.named["forward"]], np.int64)
    # Activation checkpointing runs forward passes inside the backward pass.
    forward_us = forward_us[backward.within(forward_us, forward_us + 1) == 0]
    last_nodes = np.searchsorted(backward.end_us, np.append(forward_us, updates.end_us), "right") - 1
    ends_us = backward.end_us[np.unique(last_nodes[last_nodes >= 0])]
    is_in_update = updates.within(ends_us - 1, ends_us) > 0

    next_forward_us, next_update_us = (_next_us(times_us, ends_us) for times_us in (forward_us, updates.begin_us))
    is_before_forward = ~is_in_update & (next_forward_us < next_update_us)
    return [(OPTIMIZER, ends_us[is_in_update].tolist()), (INPUT, ends_us[is_before_forward].tolist())]


def _next_us(times_us: Array, after_us: Array) -> Array:
    """The first of `times_us` from each of `after_us` on, or infinity."""
    following: Array = np.append(times_us, np.inf)[np.searchsorted(times_us, after_us)]
    return following


def _input_gaps(spans: Spans, device: Device, changes_us: Array, phase: Array) -> Intervals:
    """The times before a forward pass in which the CPU launched nothing, as while it waits for a loader of any kind."""
    launched_us = device.launched_us
    if not len(launched_us):
        return Intervals.empty()
    edges_us = np.clip(np.append(changes_us, launched_us[-1]), launched_us[0], launched_us[-1])
    gaps = [Intervals.empty()]
    for begin_us, end_us in zip(edges_us[:-1][phase == INPUT], edges_us[1:][phase == INPUT], strict=True):
        first, stop = np.searchsorted(launched_us, [begin_us, end_us])
        times_us = np.concatenate([[begin_us], launched_us[first:stop], [end_us]])
        lengths_us = np.diff(times_us)
        is_gap = lengths_us > _LONGEST_LAUNCH_US
        if not spans.shows_forward:  # this phase then holds the forward pass too
            is_gap &= np.arange(len(is_gap)) == lengths_us.argmax()
        gaps.append(Intervals(times_us[:-1][is_gap], times_us[1:][is_gap]))
    return Intervals.join(gaps)


@dataclass(frozen=True)
class Work:
    """Clocks that run only while the rank does one kind of thing. A duration is the difference of two readings.

    Say that a rank waits for a collective from 30 to 50. Its own clock reads 30 at 30, and 40 at 60.
    """

    waiting: Intervals
    phase_begin_us: Array  # on the device
    phase: Array
    occupied: Intervals  # the rank waited, or its GPU had work
    loader: Intervals  # the CPU was in a DataLoader
    fetching: Intervals  # it was there, or launched nothing before a forward pass
    is_gpu: bool

    @classmethod
    def of(cls, spans: Spans, device: Device, waiting: Intervals) -> Work:
        changes_us, phase = phase_changes(spans)
        loader = as_intervals(spans.named["loader"])
        fetching = loader | _input_gaps(spans, device, changes_us, phase)
        occupied = waiting | device.has_work
        return cls(waiting, device.reaches(changes_us), phase, occupied, loader, fetching, device.is_gpu)

    def own_us(self, times_us: Array) -> Array:
        reading: Array = times_us - self.waiting.before(times_us)
        return reading

    def phase_us(self, phase: int, times_us: Array) -> Array:
        edges_us = self.own_us(np.append(self.phase_begin_us, max(times_us.max(), self.phase_begin_us[-1])))
        chosen = self.phase == phase
        return Intervals(edges_us[:-1][chosen], edges_us[1:][chosen]).before(self.own_us(times_us))

    def loader_us(self, times_us: Array) -> Array:
        """The device had nothing to do, and the CPU was in a DataLoader."""
        return self._idle_during_us(self.loader, times_us)

    def input_us(self, times_us: Array) -> Array:
        """The device had nothing to do, and waited for a batch from any source."""
        return self._idle_during_us(self.fetching, times_us)

    def waiting_for_both_us(self, times_us: Array) -> Array:
        """The GPU waited for a collective, while a DataLoader fetched a batch that came too late for it anyway."""
        is_late = self._idle_us(self.loader.end_us) > self._idle_us(self.loader.begin_us)
        late = self.loader[is_late & self.is_gpu]
        on_waiting_clock = Intervals(self.waiting.before(late.begin_us), self.waiting.before(late.end_us))
        return on_waiting_clock.before(self.waiting.before(times_us))

    def launch_us(self, times_us: Array) -> Array:
        """The GPU had nothing to do, and the CPU was anywhere else."""
        reading: Array = (self._idle_us(times_us) - self.input_us(times_us)) * self.is_gpu
        return reading

    def _idle_during_us(self, during: Intervals, times_us: Array) -> Array:
        on_idle_clock = Intervals(self._idle_us(during.begin_us), self._idle_us(during.end_us))
        return on_idle_clock.before(self._idle_us(times_us))

    def _idle_us(self, times_us: Array) -> Array:
        reading: Array = times_us - self.occupied.before(times_us)
        return reading

"""Clocks that split a rank's time into its waits, its phases, and its GPU's idle time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals
from .device import Device
from .marks import Marks
from .phases import INPUT, phase_changes
from .spans import Spans, as_intervals

# A CPU that is merely slow still launches a kernel this often.
_LONGEST_LAUNCH_US = 1_000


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
class Clocks:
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
    def of(cls, spans: Spans, device: Device, waiting: Intervals, marks: Marks) -> Clocks:
        changes_us, phase = phase_changes(spans)
        if not spans.shows_phases:  # each step may then wait once for its input
            changes_us, phase = np.append(0, marks.begin_us), np.full(len(marks) + 1, INPUT)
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

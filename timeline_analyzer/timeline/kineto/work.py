"""Splits a rank's own time into input, forward, backward and optimizer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..columns import Array
from ..intervals import Intervals
from ..profile import WORK_PHASES
from .device import Device
from .spans import Spans, as_columns, as_intervals

INPUT, FORWARD, BACKWARD, OPTIMIZER = range(len(WORK_PHASES))


def phase_changes(spans: Spans) -> tuple[Array, Array]:
    """The times at which the CPU entered a phase, and those phases. Time with no name stays in the phase before it.

    So the loss counts as forward, and whatever lies between an update and the next forward pass counts as input.
    """
    named = spans.named
    starts = [
        (INPUT, [0, *(span.begin_us for span in named["loader"]), *(span.end_us for span in named["optimizer"])]),
        (FORWARD, [span.begin_us for span in named["forward"]] or [span.end_us for span in named["loader"]]),
        (BACKWARD, as_columns(spans.backward)[0].tolist()),
        (OPTIMIZER, [span.begin_us for span in named["optimizer"]]),
    ]
    times_us = np.concatenate([np.array(times, np.int64) for _, times in starts])
    phases = np.concatenate([np.full(len(times), phase) for phase, times in starts])
    order = np.argsort(times_us, kind="stable")
    is_change = np.diff(phases[order], prepend=-1) != 0
    return times_us[order][is_change], phases[order][is_change]


@dataclass(frozen=True)
class Work:
    """Clocks that run only while the rank does one kind of thing. A duration is the difference of two readings.

    Say that a rank waits for a collective from 30 to 50. Its own clock reads 30 at 30, and 40 at 60.
    """

    waiting: Intervals
    phase_begin_us: Array  # on the device
    phase: Array
    occupied: Intervals  # the rank waited, or its GPU had work
    loader: Intervals
    is_gpu: bool

    @classmethod
    def of(cls, spans: Spans, device: Device, waiting: Intervals) -> Work:
        changes_us, phase = phase_changes(spans)
        loader = as_intervals(spans.named["loader"])
        occupied = waiting | device.has_work
        return cls(waiting, device.reaches(changes_us), phase, occupied, loader, device.is_gpu)

    def own_us(self, times_us: Array) -> Array:
        reading: Array = times_us - self.waiting.before(times_us)
        return reading

    def phase_us(self, phase: int, times_us: Array) -> Array:
        edges_us = self.own_us(np.append(self.phase_begin_us, max(times_us.max(), self.phase_begin_us[-1])))
        chosen = self.phase == phase
        return Intervals(edges_us[:-1][chosen], edges_us[1:][chosen]).before(self.own_us(times_us))

    def loader_us(self, times_us: Array) -> Array:
        """The device had nothing to do, and the CPU was in the data loader."""
        loader = Intervals(self._idle_us(self.loader.begin_us), self._idle_us(self.loader.end_us))
        return loader.before(self._idle_us(times_us))

    def launch_us(self, times_us: Array) -> Array:
        """The GPU had nothing to do, and the CPU was anywhere else."""
        reading: Array = (self._idle_us(times_us) - self.loader_us(times_us)) * self.is_gpu
        return reading

    def _idle_us(self, times_us: Array) -> Array:
        reading: Array = times_us - self.occupied.before(times_us)
        return reading

"""When a rank's device computed. That is its GPU, or its CPU if it used none."""

from __future__ import annotations

from array import array

import numpy as np

from ....recording.columns import Array
from ....recording.intervals import Intervals
from .spans import Spans, as_columns, as_intervals


class Launches:
    """The calls by which the CPU gave work to the GPU."""

    def __init__(self, spans: Spans) -> None:
        self._names_of_threads = list(spans.launches)
        begin_us, end_us, correlation = as_columns(sum(spans.launches.values(), array("d")), 3)
        thread = np.repeat(
            np.arange(len(self._names_of_threads)), [len(calls) // 3 for calls in spans.launches.values()]
        )
        order = np.argsort(correlation, kind="stable")
        self._correlation, self.threads = correlation[order], thread[order]
        self.begin_us, self.end_us = begin_us[order], end_us[order]

    def find(self, correlation: Array) -> Array:
        """Each kernel's call, or -1 if it came before the trace began."""
        if not len(self._correlation):
            return np.full(len(correlation), -1)
        index = np.minimum(np.searchsorted(self._correlation, correlation), len(self._correlation) - 1)
        return np.where(self._correlation[index] == correlation, index, -1)

    def thread(self, index: int) -> int | str:
        return self._names_of_threads[int(self.threads[index])]


class Device:
    def __init__(self, spans: Spans, launches: Launches) -> None:
        self.is_gpu = bool(spans.kernels or spans.named["kernel"])
        self.computing = Intervals.of(*as_columns(spans.kernels, 3)[:2])  # copies are left out
        self.busy = self.computing
        self.has_work = Intervals.empty()  # the GPU was running something, or had something queued
        self.launched_us = np.zeros(0, np.int64)
        self._finished_us = np.zeros(1, np.int64)  # by the number of launches so far
        if self.is_gpu:
            self._read_gpu(spans, launches)
        else:
            self.busy = self.computing = _busy_cpu(spans)

    def _read_gpu(self, spans: Spans, launches: Launches) -> None:
        begin_us, end_us, correlation = as_columns(spans.kernels + spans.copies, 3)
        call = launches.find(correlation)
        is_known = call >= 0
        # Work with no call was launched before the trace began, or its call was lost.
        launched_us, queued_us = begin_us.copy(), begin_us.copy()
        launched_us[is_known] = launches.begin_us[call[is_known]]
        queued_us[is_known] = np.minimum(launches.end_us[call[is_known]], begin_us[is_known])
        if is_known.any():
            launched_us[~is_known & (begin_us < begin_us[is_known].min())] = 0
        self.busy, self.has_work = Intervals.of(begin_us, end_us), Intervals.of(queued_us, end_us)
        order = np.argsort(launched_us, kind="stable")
        self.launched_us = launched_us[order]
        self._finished_us = np.append(0, np.maximum.accumulate(end_us[order]))

    def reaches(self, cpu_us: Array) -> Array:
        """When the device had done all that the CPU had asked of it by these times. A GPU can be steps behind."""
        launched = np.searchsorted(self.launched_us, cpu_us)
        reached_us: Array = np.maximum(cpu_us, self._finished_us[launched])
        return reached_us


def _busy_cpu(spans: Spans) -> Intervals:
    """The program's operators and its loader. An operator on a DTensor can hold a wait, which is left out.

    The program is also running when it calls a send or begins a wait. So no wait can have begun before that.
    """
    waits = spans.named["wait"]
    instants_us = np.array([span.begin_us for span in (*waits, *spans.sends)], np.int64)
    working = (spans.program_operators | as_intervals(spans.named["loader"])) - as_intervals(waits)
    return working | Intervals.of(instants_us - 1, instants_us)

"""Measures the time between two marks, and adds it to a figure of the step's row."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from typing import Any

from .rows import FIGURES, FIRST_WAIT, GC, LACKS_WAITS, ON_GPU, WAITS

# Two more places beside a row's figures: time whose phase only a later mark will show, and the recorder's own time.
UNDECIDED, OURS = FIGURES, FIGURES + 1
# A GPU gets no more events than this ahead. Beyond that, a wait counts as a part of its phase.
_MOST_EVENTS = 4096
_EVENTS_BETWEEN_READINGS = 512

# It gets the step's number, the time of day at its end, its figures and its flags.
OnRow = Callable[[int, float, "list[float]", int], None]


class CpuClock:
    def __init__(self, on_row: OnRow) -> None:
        self._on_row = on_row
        self._figures = [0.0] * (FIGURES + 2)
        self._marked = time.perf_counter()
        self.gc_s = 0.0  # since the last mark; the caller adds to it

    def mark(self, figure: int, decided: int = UNDECIDED) -> None:
        """The time since the last mark goes to `figure`. Then all that is undecided goes to `decided`."""
        now = time.perf_counter()
        self._add(now - self._marked, self.gc_s, figure, decided)
        self._marked, self.gc_s = now, 0.0

    def end_step(self, number: int, counts: list[int], flags: int) -> None:
        """It follows a mark."""
        self._end_row(number, time.time(), counts, flags)

    def _add(self, seconds: float, gc_s: float, figure: int, decided: int) -> None:
        figures = self._figures
        if gc_s and not FIRST_WAIT <= figure < FIRST_WAIT + WAITS:  # during a wait, it delays nothing
            gc_s = min(gc_s, seconds)
            figures[GC] += gc_s
            seconds -= gc_s
        figures[figure] += seconds
        if decided != UNDECIDED:
            figures[decided] += figures[UNDECIDED]
            figures[UNDECIDED] = 0.0

    def _end_row(self, number: int, ended: float, counts: list[int], flags: int) -> None:
        figures, self._figures = self._figures, [0.0] * (FIGURES + 2)
        self._on_row(number, ended, [*figures[: FIGURES - len(counts)], *counts], flags)


class GpuClock(CpuClock):
    """The CPU runs ahead of its GPU. So each mark is an event on the stream, which is read once the GPU has passed it.

    A delay of the CPU then counts only as far as the GPU stood idle for it. Nothing here waits for the GPU.
    """

    def __init__(self, on_row: OnRow, torch: Any, device: Any) -> None:
        super().__init__(on_row)
        self._cuda, self._device = torch.cuda, device
        self._stream = torch.cuda.current_stream(device)
        self._queued: deque[tuple[Any, Callable[..., None], tuple[Any, ...]]] = deque()
        self._spare: list[Any] = []
        self._passed: Any = None  # the latest event that was read
        self._marks, self._lacks_marks = 0, False
        self.mark(OURS)

    def mark(self, figure: int, decided: int = UNDECIDED) -> None:
        if self._cuda.is_current_stream_capturing():  # an event would become a part of the graph
            return
        self._marks += 1
        if self._marks % _EVENTS_BETWEEN_READINGS == 0:
            self._read()
        if len(self._queued) >= _MOST_EVENTS:
            self._lacks_marks = True
            return
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        event.record(self._stream)
        self._queued.append((event, self._add, (self.gc_s, figure, decided)))
        self.gc_s = 0.0

    def end_step(self, number: int, counts: list[int], flags: int) -> None:
        flags |= ON_GPU | (LACKS_WAITS if self._lacks_marks else 0)
        self._queued.append((None, self._end_row, (number, time.time(), counts, flags)))
        self._stream, self._lacks_marks = self._cuda.current_stream(self._device), False
        self._read()

    def _read(self) -> None:
        while self._queued:
            event, take, arguments = self._queued[0]
            if event is None:
                take(*arguments)
            elif not event.query():
                return
            else:
                if self._passed is not None:
                    take(max(self._passed.elapsed_time(event), 0) / 1e3, *arguments)
                    self._spare.append(self._passed)
                self._passed = event
            self._queued.popleft()

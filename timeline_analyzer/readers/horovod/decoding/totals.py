"""Running totals over spans: each activity's count, sum and union, the queue wait, and the loop's cycle."""

from __future__ import annotations

import itertools
from collections import defaultdict

import numpy as np

from ....recording.columns import Array, GrowingTable, changes, stable_order
from ....recording.intervals import Intervals
from ....recording.recording import Activity
from ....recording.steps import PHASES
from .activities import QUEUE, phase_of
from .pairing import Paired
from .trace import Spans

_CYCLE_BIN_US, _CYCLE_BINS = 50, 40_000


def spans_of(paired: Paired) -> Spans:
    """In the order in which they began."""
    events = paired.events
    begins = np.append(paired.spans, paired.operations)
    ends = np.append(paired.spans + 1, paired.operation_ends)
    order = stable_order(events.place[begins])
    begins, ends = begins[order], ends[order]
    return Spans(events.tensor[begins], events.value[begins].astype(np.int16), events.ts_us[begins], events.ts_us[ends])


class SpanTotals:
    def __init__(self) -> None:
        self._counts: defaultdict[int, int] = defaultdict(int)
        self._sums_us: defaultdict[int, int] = defaultdict(int)
        self._unions: defaultdict[int, GrowingTable] = defaultdict(GrowingTable)
        self._queue = GrowingTable()

    def add(self, spans: Spans, paired: Paired, purpose: Array) -> None:
        order = stable_order(spans.name)
        names, begin_us, end_us = spans.name[order], spans.begin_us[order], spans.end_us[order]
        edges = [*np.flatnonzero(changes(names)).tolist(), len(names)]
        for start, stop in itertools.pairwise(edges):
            name = int(names[start])
            self._counts[name] += stop - start
            self._sums_us[name] += int((end_us[start:stop] - begin_us[start:stop]).sum())
            self._unions[name].extend(Intervals.of(begin_us[start:stop], end_us[start:stop]))
        if (purpose == QUEUE).any():
            # From Horovod 0.19 the backlog is the gap before QUEUE, so the wait starts at the event before it.
            events = paired.events
            queues = paired.spans[purpose[events.value[paired.spans]] == QUEUE]
            before = np.maximum(queues - 1, 0)
            whole = (events.tensor[before] == events.tensor[queues]) & (events.era[before] == events.era[queues])
            self._queue.extend(Intervals.of(events.ts_us[np.where(whole, before, queues)], events.ts_us[queues + 1]))

    def finish(self, names: list[str]) -> tuple[dict[str, Activity], dict[str, Intervals]]:
        phases = {phase: Intervals.empty() for phase in PHASES[:-1]}
        phases["queue"] = _union(self._queue)
        activities = {}
        for number in sorted(self._counts, key=lambda number: names[number]):
            union = _union(self._unions.pop(number))
            activities[names[number]] = Activity(
                self._counts[number], self._sums_us[number] / 1e3, union.total_us / 1e3
            )
            if phase := phase_of(names[number]):
                phases[phase] |= union
        return activities, phases


def _union(table: GrowingTable) -> Intervals:
    parts = table.finish(Intervals)
    return Intervals.of(parts.begin_us, parts.end_us)


class CycleLengths:
    """A histogram, since a job marks a thousand cycles a second."""

    def __init__(self) -> None:
        self._counts = np.zeros(_CYCLE_BINS, np.int64)
        self._last = np.zeros(0, np.int64)

    def add(self, marks_us: Array) -> None:
        if len(marks_us):
            bins = np.minimum(np.diff(np.append(self._last, marks_us)) // _CYCLE_BIN_US, _CYCLE_BINS - 1)
            self._counts += np.bincount(bins, minlength=_CYCLE_BINS)
            self._last = marks_us[-1:]

    def typical_us(self) -> float | None:
        """The lower quartile: work only ever lengthens a cycle."""
        total = int(self._counts.sum())
        return float(np.searchsorted(np.cumsum(self._counts), total / 4) * _CYCLE_BIN_US) if total >= 4 else None

"""The figures that a log repeats, and their median."""

from __future__ import annotations

import statistics

from ....core.context import PER_RANK, Throughput

NUMBER = r"(\d{1,12}(?:\.\d{1,12})?(?:e[+-]?\d{1,2})?)"
MOST_SAMPLES = 1 << 16


class Samples:
    """An even sample of any number of values, in bounded memory."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self._seen, self._stride = 0, 1

    def add(self, value: float) -> None:
        if self._seen % self._stride == 0:
            self.values.append(value)
        self._seen += 1
        if len(self.values) == MOST_SAMPLES:
            self.values, self._stride = self.values[::2], self._stride * 2

    def throughput(self, unit: str, source: str, factor: float = 1) -> Throughput | None:
        if not self.values:
            return None
        value = factor * statistics.median(self.values)
        return Throughput(value=value, unit=unit, source=source, counts="rank" if unit.endswith(PER_RANK) else "job")

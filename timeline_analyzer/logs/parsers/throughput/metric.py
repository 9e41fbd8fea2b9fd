"""The job's own figure, by the user's pattern."""

from __future__ import annotations

import math
import re
import sys

from ....core.errors import InputError
from ...facts import LogFacts
from ...figures import FIGURE, figure_of
from ...line import Line
from ...parser import Parser
from .samples import Samples

_FIGURE = re.compile(FIGURE)


def compile_metric(pattern: str) -> re.Pattern[str]:
    try:
        metric = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--metric {pattern!r} is not a regular expression: {error}") from error
    if metric.groups != 1:
        raise InputError(
            f"--metric {pattern!r} needs exactly one group, around the number, as in 'samples/s: ([0-9.]+)'; "
            "write other groups as (?:...)"
        )
    return metric


class MetricParser(Parser):
    def __init__(self, facts: LogFacts, metric: re.Pattern[str]) -> None:
        super().__init__(facts)
        self._metric, self._samples = metric, Samples()
        self.lines_wanted = sys.maxsize

    def read(self, line: Line) -> None:
        for text in self._metric.findall(line.text):
            number = text.rstrip(".,")
            try:
                value = figure_of(number) if _FIGURE.fullmatch(number) else float(number)
            except ValueError:
                continue
            if math.isfinite(value):
                self._samples.add(value)

    def finish(self) -> None:
        """Never a benchmark's figure in its place: the user asked for this one."""
        self.facts.throughput = self._samples.throughput("", "--metric")

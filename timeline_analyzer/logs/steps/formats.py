"""Reads formats.toml, and takes a step's figures from a line."""

from __future__ import annotations

import math
import re
import sys
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from ...core.context import Counts
from ..figures import FIGURE, figure_of, rounding_of
from .rows import Row
from .work import is_of_other_work

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Covers = Literal["step", "interval", "run", "smoothed", "unknown"]

_TIME_OF_DAY = re.compile(r"(?<![\d:])(\d\d):(\d\d):(\d\d(?:[.,]\d+)?)(?![\d:])")
_STAMP_CHARACTERS = 100
_NO_CELLS = ("sign", "step", "heading")
# A time of day is not more exact than this, since the line is written a moment after its step.
_FINEST_CLOCK_S = 1e-3
# A larger figure is damaged, or stands for "no end". It counts as missing.
_LARGEST_FIGURE = 1e12


@dataclass(frozen=True, eq=False)
class Format:
    """formats.toml says what each field means."""

    name: str
    words: list[str]
    covers: Covers
    sign: str = ""
    step: str = ""
    epoch: str = ""
    total: str = ""
    time: str = ""
    seconds: float = 1
    data: str = ""
    rate: str = ""
    batch: str = ""
    elapsed: str = ""
    heading: str = ""
    unit: str = ""
    counts: Counts = "job"
    is_bar: bool = False

    # Only general.py sets these.
    is_guessed: bool = False
    has_bare_counter: bool = False  # nothing on the line says that it counts steps
    has_bare_time: bool = False  # its name does not say of what
    names_a_mean: bool = False  # as "ms/step" and "avg_step_time" do
    has_time_unit: bool = True

    def __deepcopy__(self, _: object) -> Format:
        return self

    @cached_property
    def _patterns(self) -> dict[str, re.Pattern[str]]:
        names = ("sign", "step", "epoch", "total", "time", "data", "rate", "batch", "elapsed", "heading")
        return {name: re.compile(text.replace("<N>", f"({FIGURE})")) for name in names if (text := getattr(self, name))}

    def batch_in(self, text: str) -> float | None:
        """For the line that `heading` finds."""
        found = self._patterns["heading"].search(text) if self.heading else None
        return figure_of(found[1]) if found else None

    def row_of(self, text: str, stamp: str) -> Row | None:
        """None if the line is not of this format. `stamp` is the time that stood in front of it."""
        if self.sign and not self._patterns["sign"].search(text):
            return None
        step = self._patterns["step"].search(text)
        if self.is_guessed and (not step or is_of_other_work(text, step.start())):
            return None
        cells = {name: found[1] for name, pattern in self._cells if (found := pattern.search(text))}
        figure = cells.get("time") or cells.get("rate")
        if figure is None and (self.time or self.rate):
            return None
        if step:
            cells["step"] = step[1]
        before = stamp or text[: min(step.start() if step else len(text), _STAMP_CHARACTERS)]
        clock_s, resolution_s = _elapsed(cells.pop("elapsed")) if "elapsed" in cells else _clock(before)
        clock_s = clock_s if clock_s < _LARGEST_FIGURE else math.nan
        values = {name: value for name, cell in cells.items() if (value := figure_of(cell)) < _LARGEST_FIGURE}
        for name in values.keys() & {"time", "data"}:
            values[name] *= self.seconds
        return Row(**values, rounding=rounding_of(figure) if figure else 0, clock=clock_s, resolution=resolution_s)

    @cached_property
    def _cells(self) -> list[tuple[str, re.Pattern[str]]]:
        return [(name, pattern) for name, pattern in self._patterns.items() if name not in _NO_CELLS]


@cache
def known_formats() -> list[Format]:
    table = tomllib.loads(Path(__file__).with_name("formats.toml").read_text(encoding="utf-8"))
    return [Format(**entry) for entry in table["format"]]


def has_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.search(text, 0, _STAMP_CHARACTERS))


def _elapsed(text: str) -> tuple[float, float]:
    """Seconds, and their resolution."""
    if ":" not in text:
        return figure_of(text), max(figure_of(text) * rounding_of(text), _FINEST_CLOCK_S)
    parts = [float(part or 0) for part in text.split(":")[-3:]]
    return sum(part * 60**place for place, part in enumerate(reversed(parts))), 1


def _clock(text: str) -> tuple[float, float]:
    """Seconds since midnight, and their resolution."""
    found = _TIME_OF_DAY.search(text)
    if not found:
        return math.nan, math.nan
    seconds = found[3].replace(",", ".")
    resolution_s = max(10.0 ** -len(seconds[3:]), _FINEST_CLOCK_S)
    return (int(found[1]) * 60 + int(found[2])) * 60 + float(seconds), resolution_s

"""The verdict of `--max-slowdown`. A slowdown is the share by which the same work takes longer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ...comparison.ranking import Row
from .confirming import speed_of
from .of_a_sweep import Results

_ROUNDING = 1e-9


class Remark(NamedTuple):
    text: str
    is_breach: bool


def slowdowns(results: Results, most_share: float) -> Iterator[Remark]:
    measured = [row for row in results.ranking.rows if row.entry.status != "skipped"]
    if len(measured) < 2:
        yield Remark("there is nothing to compare with the first", True)
    for row in measured:
        if row.entry.status != "ok":
            yield Remark(f"{row.entry.name} gave no figure: {row.entry.reason}", True)
        elif remark := _judged(row, results, most_share + _ROUNDING):
            yield remark


def _slowdown(change: float, results: Results) -> float:
    return 1 / max(speed_of(change, results.lower_is_better), _ROUNDING) - 1


def _judged(row: Row, results: Results, most_share: float) -> Remark | None:
    """With repeats, the mean must be over the limit, and the slowdown must be more than noise."""
    slowdown = _slowdown(row.change or 0, results)
    text = f"{row.entry.name} takes {slowdown:.1%} longer for the same work"
    if row.change_interval is None:
        return Remark(text, True) if slowdown > most_share else None
    low, high = sorted(_slowdown(end, results) for end in row.change_interval)
    interval = f"95% interval: {low:+.1%} to {high:+.1%}"
    if slowdown <= most_share:
        doubt = f"{row.entry.name} is within the limit, but its runs are too noisy to rule out more ({interval})"
        return Remark(doubt, False) if high > most_share else None
    if low > 0 or _smallest_slowdown(row, results) > most_share:
        return Remark(f"{text} ({interval})", True)
    return Remark(f"{text}, but that is not shown to be more than noise ({interval}). Add repeats", False)


def _smallest_slowdown(row: Row, results: Results) -> float:
    """Of any of its runs against any of the first's. Two runs give so wide an interval that it would hide any fault."""
    firsts = results.ranking.baseline.entry.values.values()
    return min(_slowdown(value / first - 1, results) for value in row.entry.values.values() for first in firsts)

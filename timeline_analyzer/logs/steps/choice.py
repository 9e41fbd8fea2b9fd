"""Chooses among a log's series. Preprocessing and generation print steps and rates too."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from .bars import Counted
from .rows import Rows
from .series import Series

# Two series count the same steps if their highest steps differ by no more than this factor.
_SAME_STEPS_FACTOR = 1.5


def in_order_of_trust(found: Iterable[Series], bar: tuple[Series, Counted] | None) -> list[tuple[Series, Counted]]:
    """`bar` is that of the training. The others are left out."""
    lines = [series for series in found if not series.form.is_bar]
    sure = [series for series in lines if series.is_of_training]
    sure += [bar[0]] if bar else []
    is_any_sure = any(len(series) > 2 for series in sure)
    kept = [series for series in lines if series in sure or not is_any_sure or _goes_with(series, sure)]
    chosen: list[tuple[Series, Counted]] = [
        (series, "items" if series.form.has_bare_counter and series.may_count_samples else "steps") for series in kept
    ]
    return sorted([*chosen, bar] if bar else chosen, key=lambda pair: _merit(*pair), reverse=True)


def _goes_with(series: Series, others: list[Series]) -> bool:
    """Whether it is printed beside one of the others, for the same steps. A bar's steps may be those of one epoch."""
    return any(
        series.line.file != other.line.file
        or (
            series.line.number <= other.last_line
            and other.line.number <= series.last_line
            and (other.form.is_bar or _have_the_same_steps(series, other))
        )
        for other in others
    )


def _have_the_same_steps(*both: Series) -> bool:
    low, high = sorted(float(np.nan_to_num(Rows.of(series.cells).step).max()) for series in both)
    return high <= _SAME_STEPS_FACTOR * low


def _merit(series: Series, counted: Counted) -> tuple[bool, bool, bool, float]:
    """A trainer's own line says more than a bar."""
    form = series.form
    return counted == "steps", len(series) > 1, not form.is_guessed and not form.is_bar, series.extent

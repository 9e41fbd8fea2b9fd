"""How long the steps took, from a log's clock or from its figures.

An exact clock decides, since a trainer's own figure may leave out its loader and its checkpoints.
Otherwise the figure does, in the first of its possible meanings that agrees with the clock.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np
from msgspec import Struct

from .formats import Format
from .numbering import Numbered
from .rows import Array

# A span of steps must last for this many ticks of its clock. A log with no such span may have one of the second count.
_TICKS, _FEWEST_TICKS = 25, 5
# Figures and a clock agree if they part by no more than this share of the time, beside the clock's ticks.
_AGREEING_SHARE = 0.05
# The weight of the latest steps in tqdm's moving average.
_SMOOTHING = 0.3
# A mean since the start shows only if it has moved by this factor, over this many lines.
_MOVED_FACTOR, _FEWEST_LINES = 1.1, 4


class Spans(Struct, frozen=True):
    """Each ends with a row, and stands for the steps up to that row's."""

    last: Array  # the row's place
    count: Array
    step_s: Array  # the mean of its steps
    basis: Literal["clock", "figure", "one step", "running mean"]  # "one step" stands for others that were not timed


def find_spans(steps: Numbered, form: Format) -> Spans | None:
    rows, has_clock = steps.rows, _has_clock(steps)
    resolution_s = _resolution_s(steps) if has_clock else rows.resolution
    figure_s = _figure_s(steps, form)
    if has_clock and np.median(_ticks(steps, resolution_s)) >= _TICKS and not _is_bunched(steps, figure_s, form):
        return by_clock(steps, rows.clock, resolution_s, "clock")
    if figure_s is not None:
        for spans in _readings(steps, form, figure_s, has_clock):
            if spans and (not has_clock or _agrees(spans, steps, 1.5 * resolution_s.max())):
                return spans
    return by_clock(steps, rows.clock, resolution_s, "clock") if has_clock else None


def _has_clock(steps: Numbered) -> bool:
    ticks_s = np.diff(steps.rows.clock)[~steps.is_cut_off[1:]]
    return bool(np.isfinite(steps.rows.clock).all() and ticks_s.size and ticks_s.min() >= 0 and ticks_s.max() > 0)


def _ticks(steps: Numbered, resolution_s: Array) -> Array:
    ticks: Array = (np.diff(steps.rows.clock) / resolution_s[1:])[~steps.is_cut_off[1:]]
    return ticks


def _resolution_s(steps: Numbered) -> Array:
    """A launcher stamps a line when it arrives. Where the job buffers its output, many lines then have one time."""
    ticks_s = np.diff(steps.rows.clock)[~steps.is_cut_off[1:]]
    is_bunched = np.quantile(ticks_s, 0.25) < ticks_s.mean() / 100
    bunch_s = float(np.median(ticks_s[ticks_s > ticks_s.mean() / 2]))
    resolution_s: Array = np.maximum(steps.rows.resolution, bunch_s * is_bunched)
    return resolution_s


def _is_bunched(steps: Numbered, figure_s: Array | None, form: Format) -> bool:
    """Whether many lines came sooner than their own steps can have ended."""
    if figure_s is None or form.is_guessed:
        return False
    is_early = np.diff(steps.rows.clock) < np.diff(steps.number) * figure_s[1:] / 2
    return bool(is_early.mean() > 1 / 4)


def _figure_s(steps: Numbered, form: Format) -> Array | None:
    """The time of a step, as each line gives it."""
    rows = steps.rows
    with np.errstate(divide="ignore", invalid="ignore"):
        figure_s: Array = np.where(np.isnan(rows.time), (rows.batch if form.unit else 1) / rows.rate, rows.time)
    return figure_s if (np.isfinite(figure_s) & (figure_s > 0)).all() else None


def _readings(steps: Numbered, form: Format, figure_s: Array, has_clock: bool) -> Iterator[Spans | None]:
    if form.has_bare_time:  # it may be the time since the start, or that of all steps since the line before
        rises = np.diff(figure_s)[~steps.is_first[1:]]
        if len(rises) >= _FEWEST_LINES - 1 and rises.min() > 0:
            yield by_clock(steps, figure_s, figure_s * steps.rows.rounding, "figure")
        if not has_clock and steps.usual_gap > 1 and not form.data:
            return
    if form.is_guessed and form.time and not (form.has_time_unit or has_clock or _looks_like_seconds(steps)):
        return
    if form.covers == "run" or (form.covers == "unknown" and is_running_mean(steps, figure_s)):
        yield without_the_running_mean(steps, figure_s)
    if form.covers == "smoothed":
        unsmoothed = _without_smoothing(steps, figure_s)
        # A steady moving mean also fits a mean since the start, but that reading would multiply its noise.
        is_exact = has_clock and unsmoothed and _agrees(unsmoothed, steps, tolerance_s=1, share=0)
        if has_clock and not is_exact and _is_the_time_so_far(steps, figure_s):
            yield without_the_running_mean(steps, figure_s)
        yield unsmoothed
    if form.covers != "run":
        yield _as_printed(steps, figure_s, form)
    elif not has_clock:
        last = np.array([len(figure_s) - 1])
        yield Spans(last, np.maximum(steps.rows.step[last], 1).astype(np.int64), figure_s[last], "running mean")
    if form.is_guessed and has_clock:
        yield from (_as_printed(steps, figure_s / factor, form) for factor in (1000, steps.usual_gap))


def _looks_like_seconds(steps: Numbered) -> bool:
    """Milliseconds are hardly printed to four digits while they are below 20."""
    return bool(np.median(steps.rows.time) < 20 and np.median(steps.rows.time * steps.rows.rounding) <= 0.01)


def _as_printed(steps: Numbered, figure_s: Array, form: Format) -> Spans:
    count = np.where(steps.is_cut_off, steps.usual_gap, np.diff(steps.number, prepend=0))
    # Where the format does not say, the smaller claim is that a time is only that of the line's own step.
    is_of_one_step = form.covers == "step" or (form.is_guessed and not form.names_a_mean and not form.data)
    is_sample = is_of_one_step and steps.usual_gap > 1 and not form.is_bar
    return Spans(np.arange(len(figure_s)), count, figure_s, "one step" if is_sample else "figure")


def is_running_mean(steps: Numbered, figure: Array) -> bool:
    """Whether a time, or a rate's inverse, moves as the mean of steady steps does after a slow start."""
    own = slice(np.flatnonzero(steps.is_first)[-1], None)
    step, figure = steps.rows.step[own], figure[own]
    if len(figure) < _FEWEST_LINES or figure[0] < _MOVED_FACTOR * figure[-1] or (np.diff(figure) < 0).mean() < 3 / 4:
        return False
    between = np.diff(step * figure) / np.diff(step)
    return bool(between.min() > 0 and np.log(between).std() < np.log(figure[1:]).std() / 2)


def _is_the_time_so_far(steps: Numbered, figure_s: Array) -> bool:
    """A mean since the start, times the steps, never falls. It is the bar's clock, which drops parts of a second."""
    rows = steps.rows
    elapsed_s = rows.step * figure_s
    doubt_s = 2 * elapsed_s * rows.rounding
    falls = (np.diff(elapsed_s) < -doubt_s[1:])[~steps.is_cut_off[1:]]
    is_on_time = np.abs(elapsed_s - rows.clock - 1 / 2) <= 1 / 2 + doubt_s
    return bool(is_on_time.mean() > 0.9 and not falls.any())


def without_the_running_mean(steps: Numbered, figure: Array) -> Spans | None:
    """A mean of 2.0 s over 10 steps and of 1.5 s over 20 leaves 1.0 s for each of the second ten."""
    elapsed = steps.rows.step * figure
    return by_clock(steps, elapsed, elapsed * steps.rows.rounding, "figure")


def _without_smoothing(steps: Numbered, figure_s: Array) -> Spans | None:
    """tqdm averages the steps and the seconds between its updates apart, and prints their ratio."""
    gaps = np.where(steps.is_cut_off, steps.usual_gap, np.diff(steps.number, prepend=0)).astype(float)
    starts_its_bar = steps.is_first & (steps.rows.step <= 2 * steps.usual_gap)
    mean_gaps = np.where(starts_its_bar, _SMOOTHING * steps.rows.step, gaps)
    for place in np.flatnonzero(~steps.is_cut_off).tolist():
        mean_gaps[place] = _SMOOTHING * gaps[place] + (1 - _SMOOTHING) * mean_gaps[place - 1]
    mean_s = mean_gaps * figure_s
    took_s = np.append(0, mean_s[1:] - (1 - _SMOOTHING) * mean_s[:-1]) / _SMOOTHING
    return by_clock(steps, np.cumsum(took_s), mean_s * steps.rows.rounding / _SMOOTHING, "figure")


def by_clock(steps: Numbered, clock: Array, resolution: Array, basis: Literal["clock", "figure"]) -> Spans | None:
    """Joins rows until each span is long enough for this clock. None if the clock runs backwards."""
    if (np.diff(clock) < -2 * resolution[1:])[~steps.is_cut_off[1:]].sum() > len(clock) / 50:
        return None
    for ticks in (_TICKS, _FEWEST_TICKS):
        pairs = list(_pairs(clock.tolist(), (ticks * resolution).tolist(), steps.is_cut_off.tolist()))
        if pairs:
            first, last = np.array(pairs).T
            count = steps.number[last] - steps.number[first]
            return Spans(last, count, (clock[last] - clock[first]) / count, basis)
    return None


def _pairs(clock: list[float], shortest: list[float], is_cut_off: list[bool]) -> Iterator[tuple[int, int]]:
    first = 0
    for place, now in enumerate(clock):
        if is_cut_off[place]:
            first = place
        elif now > clock[first] and now - clock[first] >= shortest[place]:
            yield first, place
            first = place


def _agrees(spans: Spans, steps: Numbered, tolerance_s: float, share: float = _AGREEING_SHARE) -> bool:
    """Each unbroken stretch of the log is compared on its own. Its first span counts too, if a row has its start."""
    stretch, took_s = np.cumsum(steps.is_cut_off), spans.count * spans.step_s
    first = np.searchsorted(steps.number, steps.number[spans.last] - spans.count)
    has_its_start = (stretch[first] == stretch[spans.last]) & (first < spans.last)
    first = np.where(has_its_start, first, spans.last)
    # Each span has two entries: its start and its end.
    clock_s = np.column_stack([steps.rows.clock[first], steps.rows.clock[spans.last]]).ravel()
    apart_s = np.cumsum(np.column_stack([took_s * ~has_its_start, took_s * has_its_start])) - clock_s
    starts = 2 * np.flatnonzero(np.diff(stretch[spans.last], prepend=0))
    lasted_s, parted_s = (np.maximum.reduceat(s, starts) - np.minimum.reduceat(s, starts) for s in (clock_s, apart_s))
    return bool((parted_s <= tolerance_s + share * lasted_s).mean() > 1 / 2)

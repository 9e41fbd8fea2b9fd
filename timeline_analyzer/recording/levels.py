"""Finds the steps at which the step time moves to a new level.

The method is seeded binary segmentation (Kovács, Bühlmann, Li and Munk, Biometrika 2023). A CUSUM statistic is taken in
overlapping intervals of every length. The strongest split is kept, and the intervals that hold it are set aside.

It works on the logarithm of the step time, after a running median. So one slow step, or two, are no level.
Step times are correlated, so each split is then tested against the noise of the two stretches that it divides.

A median hides a fault that hits only some steps, as packet loss does. So each level is then searched for bursts.
"""

from __future__ import annotations

import bisect
import math
from itertools import pairwise

import numpy as np
from msgspec import Struct

from .bursts import FEWEST_STEPS, SHORTEST_US, SMALLEST_FACTOR, find_bursts
from .columns import Array
from .steps import Steps

# A split must stand this many standard errors out. More steps offer more places for chance, and raise it.
_STANDARD_ERRORS = 5.0
# Each interval is this much shorter than those of the layer above it.
_DECAY = math.sqrt(2)
_MEDIAN_STEPS = 5
# A split needs no test if every step of one side is this much slower than every step of the other, of so many each.
_APART_FACTOR, _APART_STEPS = 1.5, 10
# This bounds the time for a job whose step time moves all the time.
_MOST_CHANGES = 200
_FIRST_STEPS_HELD, _LATEST_STEPS_HELD = 500, 1_500


class Change(Struct, frozen=True):
    step: int  # the first of the new level
    at_us: int
    old_us: float  # the mean step, without the longest few
    new_us: float


def find_changes(length_us: Array) -> list[int]:
    """The index of the first step of each new level. For 100, 101, 99, 100, 100, 150, 151, 149, 150, 150 it is [5]."""
    if len(length_us) < 2 * FEWEST_STEPS:
        return []
    series = _Series(length_us)
    found = _confirmed(series, _candidates(series))
    changes = [series.sharpest(*edges) for edges in zip([0, *found], found, [*found[1:], len(series)], strict=False)]
    for start, stop in list(pairwise([0, *changes, len(series)])):
        changes += [start + edge for edge in find_bursts(length_us[start:stop])]
    return sorted(changes)


class _Series:
    def __init__(self, length_us: Array) -> None:
        self.raw = np.log(np.maximum(length_us, 1.0))
        reach = _MEDIAN_STEPS // 2
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(self.raw, reach, "reflect"), _MEDIAN_STEPS)
        self.smooth: Array = np.median(windows, axis=1)
        self._sums = np.append(0, np.cumsum(self.smooth))
        self._elapsed_us = np.append(0, np.cumsum(np.exp(self.smooth)))
        self.threshold = _STANDARD_ERRORS + math.log10(len(self.raw))

    def __len__(self) -> int:
        return len(self.raw)

    def cusum(self, start: Array, split: Array, stop: Array) -> Array:
        """0 where a side is too short, or where the two sides differ too little."""
        before, after = split - start, stop - split
        shift = (self._sums[stop] - self._sums[split]) / after - (self._sums[split] - self._sums[start]) / before
        elapsed_us = self._elapsed_us
        shorter_us = np.minimum(elapsed_us[stop] - elapsed_us[split], elapsed_us[split] - elapsed_us[start])
        counts = (np.abs(shift) >= math.log(SMALLEST_FACTOR)) & (shorter_us >= SHORTEST_US)
        statistic: Array = counts * np.abs(shift) * np.sqrt(before * after / (before + after))
        return statistic

    def strength(self, start: int, split: int, stop: int) -> float:
        """By how many standard errors the two stretches differ, as a share of the threshold."""
        statistic = float(self.cusum(np.array(start), np.array(split), np.array(stop)))
        sides = [slice(start, split), slice(split, stop)]
        if not statistic:
            return 0
        old, new = (np.median(self.raw[side]) for side in sides)
        above_old, above_new = (np.sign(new - old) * (self.raw[side] - (old + new) / 2) for side in sides)
        votes = min(-np.sign(above_old).sum(), np.sign(above_new).sum())
        if votes < FEWEST_STEPS - 1:  # these are pauses that fell close together
            return 0
        smooth = np.concatenate([self.smooth[side] - self.smooth[side].mean() for side in sides])
        raw = np.concatenate([self.raw[side] - np.median(self.raw[side]) for side in sides])
        strength = statistic / max(_long_run_deviation(smooth, raw), 1e-9) / self.threshold
        return max(strength, 1) if _lie_apart(*(self.raw[side] for side in sides)) else strength

    def sharpest(self, start: int, split: int, stop: int) -> int:
        """The running median can move a change by a step or two, so the steps themselves decide."""
        old, new = np.median(self.raw[start:split]), np.median(self.raw[split:stop])
        reach = _MEDIAN_STEPS // 2
        near = self.raw[split - reach : split + reach]
        is_new = np.abs(near - new) < np.abs(near - old)
        return split - reach + int(np.argmin(np.append(0, np.cumsum(np.where(is_new, 1, -1)))))


def _lie_apart(before: Array, after: Array) -> bool:
    """A side that wanders seems so noisy that the test would pass over even a tenfold change."""
    gap = max(before.min() - after.max(), after.min() - before.max())
    return min(len(before), len(after)) >= _APART_STEPS and bool(gap >= math.log(_APART_FACTOR))


def _long_run_deviation(smooth: Array, raw: Array) -> float:
    """The noise that a mean of many steps has, times the root of their number. It allows for AR(1) correlation."""
    variance = float(smooth @ smooth) / len(smooth)
    correlation = float(smooth[1:] @ smooth[:-1]) / len(smooth) / variance if variance else 0
    # From few steps, the correlation comes out too low.
    correlation = min(max(correlation, 0) + 2 / len(smooth), 0.97)
    by_correlation = math.sqrt(variance * (1 + correlation) / (1 - correlation))
    # A running median can look steady by chance, although its steps do not.
    return max(by_correlation, float(np.quantile(np.abs(raw), 0.8)))


def _candidates(series: _Series) -> list[int]:
    count, length = len(series), float(len(series))
    layers = []
    while length >= 2 * FEWEST_STEPS:
        size = round(length)
        starts = np.linspace(0, count - size, 2 * math.ceil(count / size) - 1).round().astype(np.int64)[:, None]
        splits = starts + np.arange(FEWEST_STEPS, size - FEWEST_STEPS + 1)
        statistic = series.cusum(starts, splits, starts + size)
        best = splits[np.arange(len(starts)), statistic.argmax(axis=1)]
        layer = np.column_stack([statistic.max(axis=1), starts, best, starts + size])
        layers.append(layer[layer[:, 0] > 0])
        length /= _DECAY
    intervals, splits_kept = np.concatenate(layers), list[int]()
    while len(intervals) and len(splits_kept) < _MOST_CHANGES:
        split = int(intervals[intervals[:, 0].argmax(), 2])
        bisect.insort(splits_kept, split)
        intervals = intervals[(intervals[:, 1] >= split) | (intervals[:, 3] <= split)]
    return splits_kept


def _confirmed(series: _Series, candidates: list[int]) -> list[int]:
    """Removes the weakest split, and judges its neighbours anew, until all that are left pass the test."""
    edges = [0, *candidates, len(series)]
    strengths = [series.strength(*edges[place : place + 3]) for place in range(len(candidates))]
    while strengths and min(strengths) < 1:
        weakest = strengths.index(min(strengths))
        del strengths[weakest], edges[weakest + 1]
        for place in (weakest - 1, weakest):
            if 0 <= place < len(strengths):
                strengths[place] = series.strength(*edges[place : place + 3])
    return edges[1:-1]


class LevelTracker:
    """Finds changes in steps as they come. Of the present level, it holds only the first steps and the latest."""

    def __init__(self) -> None:
        self._steps = Steps.none()

    def add(self, steps: Steps) -> list[Change]:
        held = Steps.join([self._steps, steps[steps.measured]])
        edges = [0, *find_changes(held.length_us), len(held)]
        levels_us = [_trimmed_mean(held.length_us[start:stop]) for start, stop in pairwise(edges) if stop > start]
        changes = [
            Change(int(held.number[edge]), int(held.begin_us[edge]), *levels)
            for edge, levels in zip(edges[1:-1], pairwise(levels_us), strict=True)
        ]
        level = np.arange(edges[-2], len(held))
        self._steps = held[np.union1d(level[:_FIRST_STEPS_HELD], level[-_LATEST_STEPS_HELD:])]
        return changes


def _trimmed_mean(length_us: Array) -> float:
    return float(np.minimum(length_us, np.quantile(length_us, 0.95, method="lower")).mean())

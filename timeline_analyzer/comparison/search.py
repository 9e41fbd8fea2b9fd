"""Decides which configuration to run next, in a space that is too large to run whole.

The first third of the runs spreads over all values. Each later run has the highest expected improvement, by
`surrogate.py`. Decisions depend only on the seed and the results so far.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from .surrogate import Floats, Points, Surrogate

# For each axis of a space, the number of its choice.
Point = tuple[int, ...]
# The choice on an axis that a point's grid does not have.
ABSENT = -1

# Of a larger grid, this many points are drawn for each decision, beside the neighbours of the best few.
_MOST_CANDIDATES, _BEST_FEW = 2_000, 3
_SPREAD_SHARE = 1 / 3
# A run can also fail by chance, so its settings keep this chance of success.
_LEAST_CHANCE = 1e-3
# A setting that the user did not ask for must gain this much, and this many standard deviations.
_WORTH_A_CHANGE, _SURE_DEVIATIONS = 0.01, 1.0


@dataclass(frozen=True)
class Run:
    point: Point
    score: float | None  # None if it failed


class Search:
    def __init__(self, grids: Sequence[Sequence[Sequence[int]]], runs: int, seed: int) -> None:
        """Each grid gives the choices that it has on every axis of the space."""
        self._grids, self._runs, self._seed = grids, runs, seed

    def proposals(self, done: Sequence[Run]) -> Iterator[Point]:
        """The most promising comes first. A point can be run again, but not after it has failed."""
        draw, good = np.random.default_rng([self._seed, len(done)]), _never_failed(done)
        choices = sum(len(set(axis)) - 1 for axis in map(itertools.chain.from_iterable, zip(*self._grids, strict=True)))
        if len(good) < max(min(_SPREAD_SHARE * self._runs, 2 * choices), 2):
            candidates = self._candidates(draw, [])
            worth = 1 / (1 + _overlap(candidates, done)) ** 2
        else:
            model, points = _model(good), _points(good)
            best = list(dict.fromkeys(map(tuple, points[np.argsort(-model.scores(points))].tolist())))[:_BEST_FEW]
            candidates = self._candidates(draw, best)
            gain, deviation = model.against(candidates, np.array(best[:1]))
            ratio = gain / deviation
            worth = gain * ndtr(ratio) + deviation * np.exp(-(ratio**2) / 2) / math.sqrt(2 * math.pi)
        failed = {run.point for run in done if run.score is None}
        order = np.argsort(-worth * _chance_of_success(candidates, done), kind="stable")
        return (point for point in map(tuple, candidates[order].tolist()) if point not in failed)

    def _candidates(self, draw: np.random.Generator, best: Sequence[Point]) -> Points:
        parts = []
        for axes in self._grids:
            if math.prod(map(len, axes)) <= _MOST_CANDIDATES:
                parts.append(np.array(list(itertools.product(*axes))))
                continue
            parts.append(np.column_stack([draw.choice(axis, _MOST_CANDIDATES) for axis in axes]))
            for point in (point for point in best if all(c in axis for c, axis in zip(point, axes, strict=True))):
                parts.append(np.array([_with(point, n, choice) for n, axis in enumerate(axes) for choice in axis]))
        return draw.permutation(np.concatenate(parts))


def best_point(done: Sequence[Run]) -> Point | None:
    """Of those that ran and never failed. The model judges, since a single run's score is partly luck."""
    good = _never_failed(done)
    return good[int(np.argmax(_model(good).scores(_points(good))))].point if good else None


def without_idle_changes(point: Point, unchanged: Point, done: Sequence[Run]) -> Point:
    """Each axis goes back to its unchanged choice, unless the runs show that this would cost something."""
    model = _model(_never_failed(done))
    for axis in range(len(point)):
        plainer = _with(point, axis, unchanged[axis])
        gain, deviation = model.against(np.array([point]), np.array([plainer]))
        if gain[0] < max(_WORTH_A_CHANGE, _SURE_DEVIATIONS * deviation[0]) and Run(plainer, None) not in done:
            point = plainer
    return point


def _with(point: Point, axis: int, choice: int) -> Point:
    return (*point[:axis], choice, *point[axis + 1 :])


def _never_failed(done: Sequence[Run]) -> list[Run]:
    failed = {run.point for run in done if run.score is None}
    return [run for run in done if run.point not in failed]


def _points(runs: Sequence[Run]) -> Points:
    return np.array([run.point for run in runs])


def _model(good: Sequence[Run]) -> Surrogate:
    return Surrogate(_points(good), np.array([run.score for run in good]))


def _overlap(candidates: Points, done: Sequence[Run]) -> Floats:
    """How often the runs so far have had each candidate's values, and its pairs of values."""
    overlap = np.zeros(len(candidates))
    for run in done:
        overlap += (candidates == run.point).sum(axis=1) ** 2
    return overlap


def _chance_of_success(candidates: Points, done: Sequence[Run]) -> Floats:
    """A failure is blamed on its values that no good run has had. If there are none, it is blamed on such pairs."""
    chance = np.ones(len(candidates))
    good = np.array([run.point for run in done if run.score is not None]).reshape(-1, candidates.shape[1])
    for point in (run.point for run in done if run.score is None):
        shared_by_good, shared = good == point, candidates == point
        for size in (1, 2):
            groups = map(list, itertools.combinations(range(len(point)), size))
            if suspects := [axes for axes in groups if not shared_by_good[:, axes].all(axis=1).any()]:
                chance *= 1 - np.mean([shared[:, axes].all(axis=1) for axes in suspects], axis=0)
                break
    return np.maximum(chance, _LEAST_CHANCE)

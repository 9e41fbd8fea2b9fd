"""What each swept setting does to the figure, averaged over the other settings.

It is a least-squares fit of the figure's logarithm, with a term for each value of each setting, and one for each round.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .statistics import t_quantile


@dataclass(frozen=True)
class Sample:
    values: dict[str, str]  # by name; a name that is left out is as the command has it
    round: int
    figure: float


@dataclass(frozen=True)
class ValueEffect:
    value: str | None  # None is the command's own
    change: float  # of the figure, against the first value
    interval: tuple[float, float] | None


@dataclass(frozen=True)
class Effect:
    name: str
    values: list[ValueEffect]
    together_with: list[str]  # these names always changed with it, so the effect is theirs too

    @property
    def factor(self) -> float:
        """Between its highest figure and its lowest."""
        return max(1 + entry.change for entry in self.values) / min(1 + entry.change for entry in self.values)


def effects_of(samples: Sequence[Sample], own: dict[str, str], order: Sequence[dict[str, str]]) -> list[Effect]:
    """The largest comes first. `own` has the command's values, and `order` has all configurations as they were given.

    A value whose effect the runs cannot tell from another's is left out.
    """
    names = dict.fromkeys(name for sample in samples for name in sample.values)
    columns = {name: [sample.values.get(name, own.get(name)) for sample in samples] for name in names}
    followers = _followers(columns)
    if not followers:
        return []
    rounds = np.array([sample.round for sample in samples])
    design, places = [rounds == number for number in np.unique(rounds)], dict[str, dict[str | None, int]]()
    for name in followers:
        places[name] = {value: len(design) + n for n, value in enumerate(dict.fromkeys(columns[name]))}
        design += [np.array([entry == value for entry in columns[name]]) for value in places[name]]
    fit = _Fit(np.column_stack(design).astype(np.float64), np.log([sample.figure for sample in samples]))

    effects = []
    for name, place in places.items():
        given = dict.fromkeys([own.get(name), *(values.get(name, own.get(name)) for values in order)])
        if values := _compared({value: place[value] for value in given if value in place}, fit):
            runs = [columns[name].index(entry.value) for entry in values]
            together = [other for other in followers[name] if len({columns[other][run] for run in runs}) > 1]
            effects.append(Effect(name, values, together))
    return sorted(effects, key=lambda effect: -effect.factor)


def _followers(columns: dict[str, list[str | None]]) -> dict[str, list[str]]:
    """For each name that varies by itself, the names whose value follows from its own."""
    leaders: dict[str, list[str]] = {}
    varying = [name for name in columns if len(set(columns[name])) > 1]
    for name in sorted(varying, key=lambda name: -len(set(columns[name]))):
        pairs = {leader: set(zip(columns[leader], columns[name], strict=True)) for leader in leaders}
        followed = [leader for leader in leaders if len(pairs[leader]) == len(set(columns[leader]))]
        for leader in followed:
            leaders[leader].append(name)
        if not followed:
            leaders[name] = []
    return leaders


class _Fit:
    def __init__(self, design: npt.NDArray[np.float64], logs: npt.NDArray[np.float64]) -> None:
        self._inverse = np.linalg.pinv(design.T @ design, 1e-10, hermitian=True)
        self._terms = self._inverse @ design.T @ logs
        self._projection = self._inverse @ design.T @ design
        self._freedom = len(logs) - round(float(np.trace(self._projection)))
        self._variance = float(((logs - design @ self._terms) ** 2).sum()) / max(self._freedom, 1)

    def difference(self, column: int, reference: int) -> tuple[float, float | None] | None:
        """With half the width of its 95% interval. None if the runs do not decide it."""
        contrast = np.zeros(len(self._terms))
        contrast[[column, reference]] = 1, -1
        if not np.allclose(self._projection @ contrast, contrast, atol=1e-6):
            return None
        error = math.sqrt(self._variance * max(float(contrast @ self._inverse @ contrast), 0))
        return float(contrast @ self._terms), t_quantile(self._freedom) * error if self._freedom else None


def _compared(columns: dict[str | None, int], fit: _Fit) -> list[ValueEffect]:
    """Against the command's own value where the runs allow that, and otherwise against the first one that they do."""
    for reference, reference_column in list(columns.items())[:2]:
        values = [ValueEffect(reference, 0.0, None)]
        for value, column in columns.items():
            if value != reference and (found := fit.difference(column, reference_column)):
                change, margin = found
                limits = None if margin is None else (_as_change(change - margin), _as_change(change + margin))
                values.append(ValueEffect(value, _as_change(change), limits))
        if len(values) > 1:
            return values
    return []


def _as_change(logarithm: float) -> float:
    return math.expm1(min(max(logarithm, -30), 30))

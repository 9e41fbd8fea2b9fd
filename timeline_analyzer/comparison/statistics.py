"""Student's t on logarithms: timing noise is proportional, and a ratio is what users want to know."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

# Rounded figures can agree by chance in two runs, which would pass for no noise at all.
_RUNS_TO_TRUST_NO_NOISE = 3


def _squared_error(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values)


def _p_above_zero(difference: float, squared_error: float, freedom: float, runs: int) -> float:
    from scipy.special import stdtr  # scipy.stats gives the same, but takes a second to import

    if squared_error < 1e-24:
        return 0.0 if difference > 1e-12 and runs >= _RUNS_TO_TRUST_NO_NOISE else 1.0
    return float(stdtr(freedom, -difference / math.sqrt(squared_error)))


def paired_p(first: dict[int, float], second: dict[int, float]) -> float:
    """One-sided, that `first` is higher, over the rounds that both ran in."""
    differences = [first[number] - second[number] for number in first if number in second]
    if len(differences) < 2:
        return 1.0
    return _p_above_zero(fmean(differences), _squared_error(differences), len(differences) - 1, len(differences))


def unpaired_p(first: dict[int, float], second: dict[int, float]) -> float:
    """Welch's test, for runs that were not made in rounds."""
    a, b = list(first.values()), list(second.values())
    if min(len(a), len(b)) < 2:
        return 1.0
    return _p_above_zero(*_welch(a, b), min(len(a), len(b)))


def _welch(a: list[float], b: list[float]) -> tuple[float, float, float]:
    """The difference of the means, its squared error, and the degrees of freedom."""
    error_a, error_b = _squared_error(a), _squared_error(b)
    spread = error_a**2 / (len(a) - 1) + error_b**2 / (len(b) - 1)
    freedom = (error_a + error_b) ** 2 / spread if spread else 1.0
    return fmean(a) - fmean(b), error_a + error_b, freedom


def t_quantile(freedom: float) -> float:
    """So many standard errors make half of a 95% interval."""
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def half_width(values: Sequence[float]) -> float | None:
    """Of the mean's 95% interval; None from one run."""
    return t_quantile(len(values) - 1) * math.sqrt(_squared_error(values)) if len(values) > 1 else None


def difference_interval(first: dict[int, float], second: dict[int, float], paired: bool) -> tuple[float, float] | None:
    """The 95% interval of the first mean minus the second. None without two runs of each."""
    if paired:
        differences = [first[number] - second[number] for number in first if number in second]
        margin = half_width(differences)
        return None if margin is None else (fmean(differences) - margin, fmean(differences) + margin)
    if min(len(first), len(second)) < 2:
        return None
    difference, squared_error, freedom = _welch(list(first.values()), list(second.values()))
    margin = t_quantile(freedom) * math.sqrt(squared_error)
    return difference - margin, difference + margin

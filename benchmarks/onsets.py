"""`make bench`: how often steady step times get a false onset, and how well a true one is found. All are simulated."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.signal import lfilter

from timeline_analyzer.recording.columns import Array
from timeline_analyzer.recording.levels import find_changes

STEP_US = 200_000
Noise = Callable[[np.random.Generator, int], Array]


def _correlated(draw: np.random.Generator, count: int, memory: float) -> Array:
    values: Array = lfilter([np.sqrt(1 - memory**2)], [1, -memory], draw.normal(size=count + 200))[200:]
    return values


def _slow_at(is_slow: Array, draw: np.random.Generator, factor: float) -> Array:
    return np.where(is_slow, factor, 1) * draw.normal(1, 0.02, len(is_slow))


# Each gives the steps' lengths, as factors on the usual one.
STEADY: dict[str, Noise] = {
    "3% of noise": lambda draw, count: draw.normal(1, 0.03, count),
    "20% of noise, skewed": lambda draw, count: draw.lognormal(0, 0.2, count),
    "heavy tails": lambda draw, count: 1 + 0.05 * np.abs(draw.standard_t(2, count)),
    "5% of noise, correlated by 0.8": lambda draw, count: np.exp(0.05 * _correlated(draw, count, 0.8)),
    "15% of noise, correlated by 0.5": lambda draw, count: np.exp(0.15 * _correlated(draw, count, 0.5)),
    "a pause every 8 steps": lambda draw, count: _slow_at(np.arange(count) % 8 == 7, draw, 4),
    "a pause in 3% of the steps": lambda draw, count: _slow_at(draw.random(count) < 0.03, draw, 5),
    "a long batch in 35% of the steps": lambda draw, count: _slow_at(draw.random(count) < 0.35, draw, 1.5),
    "a drift of 8%": lambda draw, count: np.linspace(1, 1.08, count) * draw.normal(1, 0.03, count),
}


def steady_run(draw: np.random.Generator, noise: Noise) -> Array:
    """Of 20 to 3,000 steps."""
    return STEP_US * noise(draw, int(20 * 150 ** draw.random()))


def false_onsets(noise: Noise, runs: int, seed: int) -> int:
    draw = np.random.default_rng(seed)
    return sum(bool(find_changes(steady_run(draw, noise))) for _ in range(runs))


def true_onsets(noise: Noise, factor: float, runs: int, seed: int) -> int:
    """How many runs of 100 steps, slower from step 60 on, get one onset within two steps of that."""
    draw = np.random.default_rng(seed)
    found = (find_changes(STEP_US * noise(draw, 100) * np.where(np.arange(100) < 60, 1, factor)) for _ in range(runs))
    return sum(len(changes) == 1 and abs(changes[0] - 60) <= 2 for changes in found)


def main() -> None:
    runs, seed = 1000, 20261226
    print(f"{f'of {runs} runs':<36}false onsets   found +15%   found +50%   found x3")
    for name, noise in STEADY.items():
        found = "".join(f"{true_onsets(noise, factor, runs, seed):13}" for factor in (1.15, 1.5, 3))
        print(f"{name:<36}{false_onsets(noise, runs, seed):12}{found}", flush=True)


if __name__ == "__main__":
    main()

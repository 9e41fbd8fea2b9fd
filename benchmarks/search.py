"""`make bench`: how well `sweep --runs` picks, and how seldom it recommends in vain. All runs are fake."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from timeline_analyzer.comparison.racing import BASELINE
from timeline_analyzer.experiments.configurations.grid import BASELINE_CONFIGURATION, Flags, grids_of
from timeline_analyzer.experiments.results.of_a_sweep import sweep_ranking
from timeline_analyzer.experiments.searching import confirm, plan_search, search
from timeline_analyzer.experiments.sweep import new_record
from timeline_analyzer.experiments.trials import Limits, Listener, TrialRunner
from timeline_analyzer.launchers.script import Script
from timeline_analyzer.store.sweep import DIAGNOSED, SweepFolder
from timeline_analyzer.store.sweep_record import Trial

NAMES, VALUES, NOISE = "ABCDEF", "012", 0.03
DRIFTS: dict[str, Callable[[int], float]] = {
    "none": lambda clock: 0,
    "0.2% slower with each run": lambda clock: -0.002 * clock,
    "0.2% faster with each run": lambda clock: 0.002 * clock,
    "waves of 8%": lambda clock: 0.08 * math.sin(clock / 9),
}
# The logarithm of a configuration's true speed, or None if it fails.
Speed = Callable[[dict[str, str]], float | None]


def two_that_matter(draw: random.Random) -> Speed:
    """Each has a best value, one that is 10% worse, and one in between. Their pairs add up to 2% either way."""
    first, second = draw.sample(NAMES, 2)
    alone = {
        name: dict(zip(draw.sample(VALUES, 3), (0, draw.uniform(0, 0.1), 0.1), strict=True)) for name in (first, second)
    }
    together = {pair: draw.uniform(-0.02, 0.02) for pair in product(VALUES, VALUES)}

    def speed(env: dict[str, str]) -> float:
        return alone[first][env[first]] + alone[second][env[second]] + together[env[first], env[second]] if env else 0

    return speed


@dataclass
class FakeRunner(TrialRunner):
    speed: Speed = field(default=lambda _: 0)
    drift: Callable[[int], float] = field(default=DRIFTS["none"])
    noise: random.Random = field(default_factory=random.Random)

    def update(self, **changes: object) -> None:
        self.record = replace(self.record, **changes)  # type: ignore[arg-type]

    def trial(self, index: int, number: int, **_: object) -> Trial:  # type: ignore[override]
        speed = self.speed(self.record.configurations[index].settings.env)
        value = None if speed is None else 100 * math.exp(speed + self.noise.gauss(self.drift(len(self.done)), NOISE))
        trial = Trial(format=1, configuration=index, round=number, status="ok" if value else "failed", value=value)
        self.done[index, number] = trial, Path()
        return trial


def simulate(seed: int, speed: Speed, drift: str = "none", runs: int = 60, names: str = NAMES) -> FakeRunner:
    launch = Script.parse(["job"], {})
    grids = grids_of([], Flags(env=[f"{name}={value}" for name in names for value in VALUES]))
    plan = plan_search(runs, 10, grids)
    record = new_record(
        "sweep", launch, [BASELINE_CONFIGURATION], metric=None, lower_is_better=False, repeats=10, search=plan
    )
    runner = FakeRunner(SweepFolder(Path()), replace(record, seed=seed), launch, Limits(), Listener())
    runner.speed, runner.drift, runner.noise = speed, DRIFTS[drift], random.Random(f"noise {seed}")
    runner.trial(BASELINE, DIAGNOSED)
    search(runner, lambda _: None)
    confirm(runner)
    return runner


def is_recommended(runner: FakeRunner) -> bool:
    recommended = sweep_ranking(runner.record, runner.done).recommended
    return recommended is not None and not recommended.baseline


def picks_well(seed: int, drift: str = "none") -> tuple[bool, bool]:
    """Whether the pick is within 2% of the best, and whether it is recommended."""
    speed = two_that_matter(random.Random(seed))
    runner = simulate(seed, speed, drift)
    assert runner.record.search and runner.record.search.pick
    best = max(speed(dict(zip(NAMES, values, strict=True))) or 0 for values in product(VALUES, repeat=len(NAMES)))
    picked = speed(runner.record.configurations[runner.record.search.pick].settings.env) or 0
    return math.exp(picked - best) >= 0.98, is_recommended(runner)


def main() -> None:
    seeds = range(1000, 1400)
    print(f"{f'of {len(seeds)} sweeps':<28}within 2%   recommended   recommended in vain")
    for drift in DRIFTS:
        good, recommended = map(sum, zip(*(picks_well(seed, drift) for seed in seeds), strict=True))
        in_vain = sum(is_recommended(simulate(seed, lambda _: 0, drift)) for seed in seeds)
        print(f"{drift:<28}{good:9}{recommended:14}{in_vain:22}", flush=True)


if __name__ == "__main__":
    main()

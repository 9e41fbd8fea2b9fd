"""A search of a grid that is too large to run whole, and the confirmation of its one pick.

Only the confirmation decides. Its runs are fresh and paired, so the search's luck cannot make a recommendation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from ..comparison.racing import BASELINE, Race, score
from ..comparison.search import ABSENT, Point, Run, Search, best_point, without_idle_changes
from ..store.sweep import DIAGNOSED
from ..store.sweep_record import Configuration, Grid, SearchPlan
from .configurations.grid import changes_something, combined, count_of, key_of
from .results.of_a_sweep import is_lower_better
from .trials import OutOfBudget, TrialRunner

WhySkip = Callable[[Configuration], str | None]

# A third of the runs confirm, but at least three pairs where there is room. Fewer can hardly show anything.
_RUNS_FOR_A_PAIR, _FEWEST_PAIRS = 6, 3
# With fewer runs than this, none is spent on diagnosing the pick.
_RUNS_TO_DIAGNOSE_THE_PICK = 12
_MOST_RUNS_A_CONFIGURATION = 4
_MOST_PROPOSALS, _REASONS_KEPT = 3_000, 5


def plan_search(runs: int, repeats: int, grids: list[Grid] | None) -> SearchPlan:
    pairs = max(runs // _RUNS_FOR_A_PAIR, min(_FEWEST_PAIRS, (runs - 1) // 3))
    return SearchPlan(runs=runs, pairs=min(pairs, repeats), grids=grids)


def runs_before_confirming(plan: SearchPlan) -> int:
    """The baseline's diagnosed run is one of them."""
    return plan.runs - 2 * plan.pairs - (plan.runs >= _RUNS_TO_DIAGNOSE_THE_PICK)


def runs_to_reserve(runner: TrialRunner, plan: SearchPlan) -> int:
    """Under --budget, the confirmation keeps its share of the time."""
    return int(min(2 * plan.pairs, max(runner.runs_in_the_budget() / 3, 2)))


class _Space:
    """A point's first axis chooses the grid. Grids that have an equal axis share it."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._grids = grids
        self._axes: list[list[Configuration]] = []
        for axis in (axis for grid in grids for axis in grid.axes):
            if axis not in self._axes:
                self._axes.append(axis)

    def choices(self) -> list[list[Sequence[int]]]:
        return [
            [[number], *(range(len(axis)) if axis in grid.axes else [ABSENT] for axis in self._axes)]
            for number, grid in enumerate(self._grids)
        ]

    def at(self, point: Point) -> Configuration | None:
        """None if it is excluded."""
        grid = self._grids[point[0]]
        configuration = combined(grid, [axis[point[1 + self._axes.index(axis)]] for axis in grid.axes])
        return configuration and replace(configuration, point=list(point))


def search(runner: TrialRunner, why_skip: WhySkip) -> None:
    """It stores its pick. In a tuning, the first choice of each axis changes nothing, and is preferred."""
    plan = runner.record.search
    assert plan and plan.grids
    if plan.pick is not None and not _may_pick_again(runner, plan):
        return
    space, done = _Space(plan.grids), _runs_so_far(runner, plan)
    diagnosed = sum(number == DIAGNOSED for _, number in runner.done)
    count = min(runs_before_confirming(plan) - diagnosed, _MOST_RUNS_A_CONFIGURATION * count_of(plan.grids))
    proposer = Search(space.choices(), count, runner.record.seed)

    def why_not(configuration: Configuration) -> str | None:
        return runner.guard.why_withheld(configuration) or why_skip(configuration)

    for configuration in runner.record.configurations:  # so that a resumed search knows what would repeat them
        why_not(configuration)
    with suppress(OutOfBudget):
        while len(done) < count:
            proposals = filter(None, map(space.at, islice(proposer.proposals(done), _MOST_PROPOSALS)))
            if (index := _first_worth_a_run(runner, proposals, why_not)) is None:
                break
            number = max([plan.pairs, *(number for _, number in runner.done)]) + 1
            runner.trial(index, number, runs_left=plan.runs - len(runner.done), reserve=runs_to_reserve(runner, plan))
            done = _runs_so_far(runner, plan)
    point = best_point(done)
    if point and runner.record.tuning:
        point = without_idle_changes(point, (0,) * len(point), done)
    picked = space.at(point) if point else None
    fallback = runner.record.tuning.cured if runner.record.tuning else BASELINE
    pick = runner.index_of(picked) if picked else fallback
    runner.update(search=replace(plan, pick=pick))


def _may_pick_again(runner: TrialRunner, plan: SearchPlan) -> bool:
    """An earlier release may have picked what is not safe. Another pick needs pairs that are still fresh."""
    return _is_withheld(runner, plan.pick or BASELINE) and not _has_pairs(runner, plan)


def _has_pairs(runner: TrialRunner, plan: SearchPlan) -> bool:
    return any(DIAGNOSED < number <= plan.pairs for _, number in runner.done)


def _is_withheld(runner: TrialRunner, index: int) -> bool:
    return runner.guard.why_withheld(runner.record.configurations[index]) is not None


def _runs_so_far(runner: TrialRunner, plan: SearchPlan) -> list[Run]:
    """A run that was not safe counts as failed, so that the search avoids its values."""
    record = runner.record
    trials = sorted((trial for trial, _ in runner.done.values() if trial.round > plan.pairs), key=lambda t: t.round)
    return [
        Run(
            tuple(record.configurations[trial.configuration].point),
            None
            if trial.value is None or _is_withheld(runner, trial.configuration)
            else score(trial.value, is_lower_better(record)),
        )
        for trial in trials
    ]


def _first_worth_a_run(runner: TrialRunner, proposals: Iterable[Configuration], why_skip: WhySkip) -> int | None:
    """If all are skipped, one is listed for each reason."""
    skipped: dict[str, Configuration] = {}
    points = {key_of(entry): entry.point for entry in runner.record.configurations if entry.point}
    for configuration in proposals:
        is_the_baseline = not changes_something(configuration) and not runner.record.tuning
        if is_the_baseline or points.get(key_of(configuration), configuration.point) != configuration.point:
            continue  # two grids can hold the same configuration
        if (reason := why_skip(configuration)) is None:
            return runner.index_of(configuration)
        skipped.setdefault(reason, configuration)
    for reason, configuration in islice(skipped.items(), _REASONS_KEPT):
        index = runner.index_of(configuration)
        name = runner.record.configurations[index].name
        runner.update(skipped=runner.record.skipped | {name: reason})
    return None


def confirm(runner: TrialRunner) -> None:
    """Runs the pick against the baseline, and then diagnoses it. It stores the state in which that ends."""
    plan = runner.record.search
    assert plan and plan.pick is not None
    if _is_withheld(runner, plan.pick):
        runner.update(
            state="finished", skipped=runner.record.skipped | runner.guard.withheld(runner.record.configurations)
        )
        return
    is_unfair = runner.record.configurations[plan.pick].unbinds and runner.record.measure == "step-time"
    if is_unfair and not _has_pairs(runner, plan):
        # The timeline's writer shares the one core of a bound rank, so it would slow only the baseline.
        runner.update(measure="run-time", unit="s")
    race = Race([BASELINE, plan.pick], plan.pairs, runner.record.seed, dropping=False)
    for number, index in race if plan.pick != BASELINE else ():
        runs_left = min(sum(race.runs_left().values()) + 1, plan.runs - len(runner.done))
        if runner.trial(index, number, runs_left=runs_left, retry_failed=index == BASELINE).value is None:
            runner.update(state="baseline-failed" if index == BASELINE else "finished")
            return
        race.record(index, 0)
    runner.update(state="finished")
    if plan.pick != BASELINE and len(runner.done) < plan.runs:
        with suppress(OutOfBudget):  # the ranking does not need it
            runner.trial(plan.pick, DIAGNOSED, runs_left=1)

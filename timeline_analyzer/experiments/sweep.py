"""The sweep loop."""

from __future__ import annotations

import re
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from ..analysis import Study
from ..comparison.racing import BASELINE, Race, score
from ..core.errors import InputError
from ..core.finding_ids import FindingId
from ..core.units import counted
from ..launchers.launch import Launch
from ..options.catalogue import about_communication
from ..store.sweep import DIAGNOSED, FORMAT
from ..store.sweep_record import Configuration, SearchPlan, SweepRecord, Tuning
from .configurations.grid import choices_in
from .configurations.own_settings import own_settings
from .configurations.relevance import Relevance, skip_reasons
from .configurations.safety import is_withheld
from .configurations.situation import situation_of
from .results.of_a_sweep import is_lower_better, sweep_ranking
from .searching import confirm, search
from .trials import OutOfBudget, TrialRunner, with_command

_REASONS_SAID = 5
# With fewer rounds, a sweep can hardly recommend anything.
_FEWEST_ROUNDS = 3
_SIZE_OF_A_STEP = re.compile(r"batch|accum|passes|seq|^-*m?bs?z?$", re.IGNORECASE)


def new_record(
    kind: Literal["sweep", "scale", "tune"],
    launch: Launch,
    configurations: Sequence[Configuration],
    *,
    metric: str | None,
    lower_is_better: bool,
    repeats: int,
    search: SearchPlan | None = None,
) -> SweepRecord:
    return SweepRecord(
        format=FORMAT,
        kind=kind,
        command=launch.command.without_secrets().words,
        launcher=launch.NAME,
        settings=about_communication(launch.settings()),
        configurations=[with_command(launch, entry) for entry in configurations],
        metric=metric,
        lower_is_better=lower_is_better,
        repeats=repeats,
        seed=secrets.randbelow(1 << 31),
        search=search,
        tuning=Tuning() if kind == "tune" else None,
    )


def most_runs(configurations: int, repeats: int) -> int:
    """With the diagnosed runs of the baseline and the best."""
    return configurations * repeats + 2


@contextmanager
def in_its_folder(runner: TrialRunner) -> Iterator[None]:
    """Holds the folder, resumes what is in it, and records that the budget ran out."""
    with runner.folder.claimed() as locked:
        if not locked:
            runner.listener.say(
                "this file system cannot lock files: take care not to start a second sweep in this folder"
            )
        runner.resume(is_alone=locked)
        try:
            yield
        except OutOfBudget:
            runner.update(state="out-of-budget")


def diagnose_the_baseline(runner: TrialRunner) -> Study | None:
    """None if it failed."""
    record = runner.record
    most = record.search.runs if record.search else most_runs(len(record.configurations), record.repeats)
    if runner.trial(BASELINE, DIAGNOSED, runs_left=most, retry_failed=True).status != "ok":
        runner.update(state="baseline-failed")
        return None
    baseline = runner.study_of(BASELINE, DIAGNOSED)
    runner.own = own_settings(runner.launch, baseline)
    # An earlier release may have run some of these, and a restriction may have gone since the last time.
    listed = {entry.name for entry in runner.record.configurations}
    kept = {name: why for name, why in runner.record.skipped.items() if name not in listed or not is_withheld(why)}
    runner.update(skipped=kept | runner.guard.withheld(runner.record.configurations))
    return baseline


def run_sweep(runner: TrialRunner, force: bool) -> None:
    with in_its_folder(runner):
        if not (baseline := diagnose_the_baseline(runner)):
            return
        _require_a_fair_measure(runner.record)
        _tell_of_the_baseline(runner, baseline)
        if runner.record.search:
            relevance = Relevance(situation_of(baseline, runner.launch), runner.record.configurations[BASELINE])
            search(runner, (lambda _: None) if force else relevance.why_skip)
            confirm(runner)
        else:
            _decide_what_to_skip(runner, baseline, force)
            _run_the_grid(runner)


def _require_a_fair_measure(record: SweepRecord) -> None:
    tried = choices_in(record.search.grids or []) if record.search else record.configurations
    sizes = [name for entry in tried for name in entry.args if _SIZE_OF_A_STEP.search(name)]
    if sizes and record.measure in ("step-time", "step-rate"):
        raise InputError(
            f"{sizes[0]} changes the work in a step, and the job prints no throughput, so the smallest would win. "
            "Let the job print its samples a second, give --metric REGEX, and use a new --out"
        )


def _tell_of_the_baseline(runner: TrialRunner, baseline: Study) -> None:
    for finding in baseline.analysis.findings:
        if finding.id == FindingId.TCP_FALLBACK:
            runner.listener.say(
                f"the baseline: {finding.summary} {finding.advice} `hvd-timeline tune --out DIR -- COMMAND` tries that"
            )
    if baseline.analysis.transport.verdict == "unknown":
        runner.listener.say("the baseline's log does not show its transport, so no configuration is skipped for that")


def _run_the_grid(runner: TrialRunner) -> None:
    configurations, in_the_budget = runner.record.configurations, runner.runs_in_the_budget()
    if in_the_budget < most_runs(len(configurations) - len(runner.record.skipped), _FEWEST_ROUNDS):
        runner.listener.say(
            f"the budget holds about {counted(int(in_the_budget), 'run')}, which is too few to confirm a result in "
            f"this grid. With --runs {max(int(in_the_budget), 1)} and a new --out, it would be searched"
        )
    try:
        runner.update(state="finished" if _race(runner) else "baseline-failed")
    except OutOfBudget:
        runner.update(state="out-of-budget")  # the race has left time for one more run
    best = sweep_ranking(runner.record, runner.done).rows[0]
    if runner.record.state != "baseline-failed" and best.entry.values and not best.baseline:
        index = [entry.name for entry in configurations].index(best.entry.name)
        with suppress(OutOfBudget):  # the ranking does not need it
            runner.trial(index, DIAGNOSED, runs_left=1, retry_failed=True)


def _decide_what_to_skip(runner: TrialRunner, baseline: Study, force: bool) -> None:
    withheld = runner.guard.withheld(runner.record.configurations)
    allowed = [entry for entry in runner.record.configurations if entry.name not in withheld]
    reasons = {} if force else skip_reasons(allowed, situation_of(baseline, runner.launch))
    started = {runner.record.configurations[index].name for index, _ in runner.done}
    runner.update(skipped=withheld | {name: reason for name, reason in reasons.items() if name not in started})
    for reason, count in Counter(runner.record.skipped.values()).most_common(_REASONS_SAID):
        runner.listener.say(f"skipping {counted(count, 'configuration')}: {reason}")


def _race(runner: TrialRunner) -> bool:
    """False if the baseline failed."""
    record = runner.record
    entrants = [index for index, entry in enumerate(record.configurations) if entry.name not in record.skipped]
    race = Race(entrants, record.repeats, record.seed)
    if runner.limits.budget_s and len(entrants) > 1:  # whatever is measured can then be compared with the baseline
        runner.trial(BASELINE, 1, runs_left=sum(race.runs_left().values()) + 1)
    for number, index in race:
        runs_left = sum(race.runs_left().values()) + 1
        trial = runner.trial(index, number, runs_left=runs_left, retry_failed=index == BASELINE, reserve=1)
        if index == BASELINE and trial.value is None:
            return False
        race.record(index, None if trial.value is None else score(trial.value, is_lower_better(record)))
    return True

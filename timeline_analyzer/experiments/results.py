"""Rankings of what is on disk: a sweep folder, run folders, or bare timelines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..analysis import Study, study
from ..comparison.racing import BASELINE
from ..comparison.ranking import Entry, Ranking, rank
from ..launchers.launch import Command, command_of
from ..model import InputError, Settings
from ..store.run import RunRecord
from ..store.sweep import DIAGNOSED, Measure, SweepFolder, SweepRecord, Trial
from .grid import settings_key
from .measuring import available_measure, failure_of, fell_back, figure_of

Trials = dict[tuple[int, int], tuple[Trial, Path]]

_STATES = {
    "unfinished": "The sweep has not finished: repeat its command to resume it.",
    "out-of-budget": "The budget ran out before the last round: repeat the command with a larger --budget to go on.",
    "baseline-failed": "The sweep stopped because the baseline failed.",
}


@dataclass(frozen=True, kw_only=True)
class Results:
    name: str
    ranking: Ranking
    measure: Measure | None
    unit: str
    lower_is_better: bool
    launcher: str | None
    notes: list[str]
    baseline: Study | None  # diagnosed runs of the baseline, and of the best of the others
    challenger: Study | None
    challenger_name: str | None


def is_lower_better(record: SweepRecord) -> bool:
    return record.measure == "step-time" or record.lower_is_better


def _one_transport(verdicts: Sequence[str]) -> str:
    known = set(verdicts) - {"unknown"}
    return known.pop() if len(known) == 1 else "mixed" if known else "unknown"


def _has_only_a_diagnosed_run(trials: Trials) -> bool:
    return trials.keys() == {(BASELINE, DIAGNOSED)} and bool(trials[BASELINE, DIAGNOSED][0].value)


def sweep_ranking(record: SweepRecord, trials: Trials) -> Ranking:
    by_configuration: dict[int, list[Trial]] = {}
    for trial, _ in trials.values():
        by_configuration.setdefault(trial.configuration, []).append(trial)
    entries = []
    for index, configuration in enumerate(record.configurations):
        own = by_configuration.get(index, [])
        entry = Entry(
            name=configuration.name,
            settings=configuration.settings,
            command=configuration.command,
            values={trial.round: trial.value for trial in own if trial.value and trial.round != DIAGNOSED},
            transport=_one_transport([trial.transport for trial in own]),
            fell_back=any(trial.fell_back for trial in own),
        )
        # A challenger's diagnosed run is no sample. With the timeline on, it is also the likeliest to time out.
        counted_runs = [trial for trial in own if trial.round != DIAGNOSED or index == BASELINE]
        if failed := next((trial for trial in counted_runs if trial.status != "ok"), None):
            entry = replace(entry, status=failed.status, reason=failed.reason)
        elif configuration.name in record.skipped:
            entry = replace(entry, status="skipped", reason=record.skipped[configuration.name])
        elif not entry.values and index != BASELINE:
            entry = replace(entry, status="skipped", reason="the sweep stopped before its first run")
        entries.append(entry)
    if _has_only_a_diagnosed_run(trials):
        entries[BASELINE] = replace(entries[BASELINE], values={DIAGNOSED: trials[BASELINE, DIAGNOSED][0].value or 0})
    return rank(entries, lower_is_better=is_lower_better(record), in_rounds=True)


def damage_notes(folder: SweepFolder) -> list[str]:
    return [
        f"{path} is damaged, so that run is left out. Repeating the command that made this folder mends it."
        for path in folder.damaged_trials()
    ]


def study_if_whole(path: Path) -> Study | None:
    """The figures do not depend on a diagnosed run."""
    try:
        return study(path)
    except InputError:
        return None


def sweep_results(folder: SweepFolder) -> Results:
    record, trials = folder.read(), folder.trials()
    if record.kind != "sweep":
        raise InputError(f"{folder.path} holds a scaling ladder: read it with `hvd-timeline scale`")
    ranking = sweep_ranking(record, trials)
    names = [configuration.name for configuration in record.configurations]
    diagnosed = {
        names[index]: path
        for (index, number), (trial, path) in trials.items()
        if number == DIAGNOSED and (trial.status == "ok" or index == BASELINE)
    }
    challenger = next(
        (row.entry.name for row in ranking.rows if not row.baseline and row.entry.name in diagnosed), None
    )
    notes = [_STATES[record.state]] if record.state in _STATES else []
    notes += damage_notes(folder)
    notes += [
        f"The diagnosed run of {names[index]} failed, which does not count against it: {trial.reason}."
        for (index, number), (trial, _) in trials.items()
        if number == DIAGNOSED and index != BASELINE and trial.status != "ok"
    ]
    if _has_only_a_diagnosed_run(trials):
        notes.append("The baseline's figure is from its one diagnosed run, with the timeline on.")
    return Results(
        name=str(folder.path),
        ranking=ranking,
        measure=record.measure,
        unit=record.unit,
        lower_is_better=is_lower_better(record),
        launcher=record.launcher,
        notes=notes,
        baseline=study_if_whole(diagnosed[names[BASELINE]]) if names[BASELINE] in diagnosed else None,
        challenger=study_if_whole(diagnosed[challenger]) if challenger else None,
        challenger_name=challenger,
    )


def path_results(paths: Sequence[str], metric: str | None, lower_is_better: bool) -> Results:
    """The first is the baseline. Runs with equal commands and settings are repeats."""
    runs: dict[str, tuple[str, Study]] = {}
    for path in paths:
        result = study(path, metric=metric)
        # The same run given twice, or a copy of it, is no repeat.
        runs.setdefault(result.record.id if result.record else os.path.realpath(path), (os.path.normpath(path), result))
    groups: dict[str, list[tuple[str, Study]]] = {}
    for identity, (path, result) in runs.items():
        groups.setdefault(_kind_of_run(result) or identity, []).append((path, result))
    studies = [result for _, result in runs.values()]
    measure, unit = available_measure(studies, metric)
    if measure is None:
        raise InputError(
            f"{paths[0]} and the others hold no throughput line and too few steps to rank: give --metric REGEX"
        )
    exported = {name for result in studies if result.record for name in result.record.environment}
    entries = [_entry(group, measure, metric, exported) for group in groups.values()]
    lower_is_better = lower_is_better or measure == "step-time"
    ranking = rank(entries, lower_is_better=lower_is_better, in_rounds=False)
    challenger = next((row.entry.name for row in ranking.rows if not row.baseline and row.entry.values), None)
    notes = [
        "These runs were not made in shuffled rounds, so a cluster that drifted can pass for a difference."
    ] * ranking.confirmed
    if measure in ("step-time", "step-rate") and len({result.context.ranks for result in studies}) > 1:
        notes.append(
            "The runs differ in their number of ranks, so step time is not throughput: see `hvd-timeline scale`."
        )
    if measure != "step-rate" and len({result.analysis.timeline is None for result in studies}) > 1:
        notes.append("Only some runs recorded a timeline, which slows rank 0.")
    return Results(
        name=", ".join(entry.name for entry in entries[:3]) + ", ..." * (len(entries) > 3),
        ranking=ranking,
        measure=measure,
        unit=unit,
        lower_is_better=lower_is_better,
        launcher=studies[0].context.spelling,
        notes=notes,
        baseline=studies[0],
        challenger=next((result for path, result in runs.values() if path == challenger), None),
        challenger_name=challenger,
    )


def _kind_of_run(result: Study) -> str | None:
    record = result.record
    if record is None:
        return None
    return repr((record.command, settings_key(record.settings), record.added.env.get("HOROVOD_CACHE_CAPACITY")))


def _command_of(record: RunRecord, exported: set[str]) -> str:
    """It sets what this run's shell had, and unsets what only the other runs' shells had."""
    command = command_of(record.command)
    shell = {name: record.environment.get(name) for name in sorted(exported)}
    return str(Command(command.argv, shell | command.env))


def _entry(group: list[tuple[str, Study]], measure: Measure, metric: str | None, exported: set[str]) -> Entry:
    name, record = group[0][0], group[0][1].record
    entry = Entry(
        name=name,
        settings=record.settings if record else Settings(),
        command=_command_of(record, exported) if record else None,
        transport=_one_transport([result.analysis.transport.verdict for _, result in group]),
        fell_back=any(fell_back(result, Settings()) for _, result in group),
    )
    for number, (_, result) in enumerate(group):
        status, reason = failure_of(result)
        value, reason = figure_of(result, measure, metric) if status == "ok" else (None, reason)
        if value is None:
            entry = replace(entry, status="failed" if status == "ok" else status, reason=reason)
        else:
            entry.values[number] = value
    return entry

"""The ranking of run folders, or of bare timelines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...analysis import Study, study
from ...comparison.ranking import Entry, rank
from ...core.errors import InputError
from ...core.settings import Settings
from ...launchers.launch import Command, command_of
from ...launchers.quoting import quote
from ...store.run import RunRecord
from ...store.sweep import SweepFolder
from ...store.sweep_record import Measure
from ..configurations.grid import settings_key
from .differences import differences_between
from .measuring import available_measure, failure_of, fell_back, figure_of
from .of_a_sweep import WRITER_SLOWS_A_BOUND_RANK, Results, one_transport, sweep_results


def results_of(paths: Sequence[str], metric: str | None, lower_is_better: bool) -> Results:
    """Of one sweep folder, or of runs."""
    if not paths:
        raise InputError("there is nothing to rank: give a sweep folder, or run folders or timelines")
    sweeps = [folder for folder in (SweepFolder(Path(path)) for path in paths) if folder.exists()]
    if sweeps and len(paths) > 1:
        raise InputError(f"{sweeps[0].path} is a sweep, which is ranked on its own: give it alone")
    if sweeps and metric not in (None, sweeps[0].read().metric):
        raise InputError(
            f"{sweeps[0].path} chose its runs by its own measure; for another, give `rank` its runs: "
            f"{quote(str(sweeps[0].path))}/runs/c*-r*"
        )
    return sweep_results(sweeps[0]) if sweeps else _path_results(paths, metric, lower_is_better)


def _path_results(paths: Sequence[str], metric: str | None, lower_is_better: bool) -> Results:
    """The first is the baseline. Runs with equal commands, settings and versions are repeats, unless all are."""
    runs: dict[str, tuple[str, Study]] = {}
    for path in paths:
        result = study(path, metric=metric)
        # The same run given twice, or a copy of it, is no repeat.
        runs.setdefault(result.record.id if result.record else os.path.realpath(path), (os.path.normpath(path), result))
    groups: dict[str, list[tuple[str, Study]]] = {}
    for identity, (path, result) in runs.items():
        groups.setdefault(_kind_of_run(result) or identity, []).append((path, result))
    if len(groups) == 1:  # they are one job before and after a change that the command does not show
        groups = {identity: [run] for identity, run in runs.items()}
    studies = [result for _, result in runs.values()]
    measure, unit = available_measure(studies, metric)
    if measure is None:
        raise InputError(
            f"{paths[0]} and the others hold no throughput line and too few steps to rank: give --metric REGEX"
        )
    exported = {name for result in studies if result.record for name in result.record.environment}
    entries = [_entry(group, measure, unit, metric, exported) for group in groups.values()]
    lower_is_better = lower_is_better or measure == "step-time"
    ranking = rank(entries, lower_is_better=lower_is_better, in_rounds=False)
    challenger = next((row.entry.name for row in ranking.rows if not row.baseline and row.entry.values), None)
    notes = []
    if ranking.confirmed:
        notes.append(
            "These runs were not made in shuffled rounds, so a cluster that drifted can pass for a difference."
        )
    if measure in ("step-time", "step-rate") and len({result.context.ranks for result in studies}) > 1:
        notes.append(
            "The runs differ in their number of ranks, so step time is not throughput: see `hvd-timeline scale`."
        )
    if measure != "step-rate" and len({result.analysis.timeline is None for result in studies}) > 1:
        notes.append("Only some runs recorded a timeline, which slows rank 0.")
    recorded = [result for result in studies if result.analysis.timeline and not result.diagnosis.evidence.is_window]
    if len({result.context.rank0_on_one_core for result in recorded}) > 1:
        notes.append(f"{WRITER_SLOWS_A_BOUND_RANK} Compare runs that were made with --no-timeline.")
    after = next((result for path, result in runs.values() if path == challenger), None)
    return Results(
        name=", ".join(entry.name for entry in entries[:3]) + (", ..." if len(entries) > 3 else ""),
        ranking=ranking,
        measure=measure,
        unit=unit,
        lower_is_better=lower_is_better,
        launcher=studies[0].context.spelling,
        notes=notes,
        baseline=studies[0],
        challenger=after,
        challenger_name=challenger,
        metric=metric,
        differences=differences_between(studies[0], after) if after else [],
    )


def _kind_of_run(result: Study) -> str | None:
    record = result.record
    if record is None:
        return None
    cache = record.added.env.get("HOROVOD_CACHE_CAPACITY")
    return repr((record.command, settings_key(record.settings), cache, sorted(record.versions.items())))


def _command_of(record: RunRecord, exported: set[str]) -> str:
    """It sets what this run's shell had, and unsets what only the other runs' shells had."""
    command = command_of(record.command)
    shell = {name: record.environment.get(name) for name in sorted(exported)}
    return str(Command(command.argv, shell | command.env))


def _entry(
    group: list[tuple[str, Study]], measure: Measure, unit: str, metric: str | None, exported: set[str]
) -> Entry:
    name, record = group[0][0], group[0][1].record
    entry = Entry(
        name=name,
        settings=record.settings if record else Settings(),
        command=_command_of(record, exported) if record else None,
        transport=one_transport([result.analysis.transport.verdict for _, result in group]),
        fell_back=any(fell_back(result, Settings()) for _, result in group),
    )
    for number, (_, result) in enumerate(group):
        status, reason = failure_of(result)
        value, reason = figure_of(result, measure, metric, unit) if status == "ok" else (None, reason)
        if value is None:
            entry = replace(entry, status="failed" if status == "ok" else status, reason=reason)
        else:
            entry.values[number] = value
    return entry

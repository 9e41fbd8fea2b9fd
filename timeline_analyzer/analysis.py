"""Paths to one Analysis."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .diagnosis.bandwidth import Bandwidth
from .diagnosis.diagnose import Diagnosis, diagnose
from .diagnosis.figures import (
    QueueFigures,
    RankLateness,
    StepFigures,
    TimelineFigures,
    queue_figures,
    rank_lateness,
    step_figures,
    timeline_figures,
)
from .hosts.facts import HostFacts, with_host_facts
from .inputs import Inputs, PathLike, find_inputs
from .logs.facts import Damage, LogFacts
from .logs.reader import read_logs
from .model import Finding, InputError, JobContext, Throughput, Transport, format_names, plain_note
from .store.run import RunRecord
from .streams import Progress
from .timeline.horovod.source import read_recording
from .timeline.recording import Activity, Recording, TensorCost


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """The fields of `analyze --format json`, as attributes. A part with no data is None."""

    timeline: TimelineFigures | None
    activities: dict[str, Activity] | None
    steps: StepFigures | None
    queue: QueueFigures | None
    bandwidth: Bandwidth | None
    transport: Transport
    throughput: Throughput | None
    rank_lateness: list[RankLateness] | None
    tensors: list[TensorCost] | None
    findings: list[Finding]


@dataclass(frozen=True)
class Study:
    """An Analysis with what it was made from, for reports and experiments."""

    name: str
    analysis: Analysis
    diagnosis: Diagnosis
    facts: LogFacts
    context: JobContext
    record: RunRecord | None
    hosts: list[HostFacts]


def analyze(
    path: PathLike | None = None,
    *,
    logs: Sequence[PathLike] = (),
    link_gbit_s: float | None = None,
    ranks: int | None = None,
    metric: str | None = None,
) -> Analysis:
    """Diagnose a timeline or a run folder, a job's logs, or both. Raises InputError for bad input."""
    return study(path, logs=logs, link_gbit_s=link_gbit_s, ranks=ranks, metric=metric).analysis


def study(
    path: PathLike | None = None,
    *,
    logs: Sequence[PathLike] = (),
    link_gbit_s: float | None = None,
    ranks: int | None = None,
    metric: str | None = None,
    link_is_ethernet: bool = False,
    progress: Progress | None = None,
) -> Study:
    inputs = find_inputs(path, [logs] if isinstance(logs, (str, os.PathLike)) else logs)
    facts = read_logs(inputs.logs, metric, progress)
    if not inputs.timeline and not inputs.record:
        _require_a_readable_log(facts)
    context = replace(inputs.context, link_gbit_s=link_gbit_s, link_is_ethernet=link_is_ethernet)
    hints = replace(context, settings=facts.settings | context.settings, ranks=ranks or context.ranks)
    recording, notes = _read_timeline(inputs, hints, progress)
    seen = recording.ranks if recording else None
    if ranks and seen and ranks < seen:
        raise InputError(f"--ranks is {ranks}, but {inputs.timeline} shows {seen} ranks: leave --ranks out")
    # A timeline that holds only a process set's collectives shows fewer ranks than the launcher started.
    context = replace(context, ranks=ranks or max(seen or 0, context.ranks or 0) or None)
    context = with_host_facts(context, inputs.hosts)
    diagnosis = diagnose(recording, facts, context, inputs.hosts)
    if metric is not None and not facts.throughput:
        notes.append(plain_note("metric-not-found", f"No line of the log matches --metric {metric!r} with a number."))
    replay = diagnosis.evidence.replay
    analysis = Analysis(
        timeline=timeline_figures(recording, context.ranks) if recording else None,
        activities=recording.activities if recording else None,
        steps=step_figures(recording.steps, replay, diagnosis.account) if recording else None,
        queue=queue_figures(replay),
        bandwidth=diagnosis.evidence.bandwidth,
        transport=diagnosis.evidence.transport,
        throughput=facts.throughput,
        rank_lateness=rank_lateness(replay.table, context.ranks) if replay else None,
        tensors=(recording.costliest_tensors or None) if recording else None,
        findings=diagnosis.findings + notes,
    )
    name = os.fspath(path) if path is not None else format_names(facts.files)
    return Study(name, analysis, diagnosis, facts, context, inputs.record, inputs.hosts)


def _require_a_readable_log(facts: LogFacts) -> None:
    if all(facts.damage.get(file) in (Damage.BINARY, Damage.UNREADABLE) for file in facts.files):
        what = "is a binary file, not a log" if facts.damage[facts.files[0]] is Damage.BINARY else "cannot be read"
        raise InputError(f"{facts.files[0]} {what}: give the text that the job printed")


def _read_timeline(
    inputs: Inputs, context: JobContext, progress: Progress | None
) -> tuple[Recording | None, list[Finding]]:
    """A run that left no usable timeline still has a log to diagnose."""
    record = inputs.record
    notes = [
        plain_note("incomplete-run", f"{note[0].upper()}{note[1:].rstrip('.')}.")
        for note in (record.notes if record else [])
    ]
    if inputs.timeline is None:
        return None, notes
    try:
        recording = read_recording(inputs.timeline, context, progress)
    except InputError as error:
        if not record:
            raise
        return None, [*notes, plain_note("incomplete-run", f"{error}.")]
    if record and record.outcome.succeeded and recording.cut_off:
        summary = "The job ended well, but its timeline is cut off. The disk that it went to may have been full."
        notes.append(
            plain_note("incomplete-run", summary, "Set HVD_TIMELINE_SCRATCH to a local folder with more room.")
        )
    return recording, notes

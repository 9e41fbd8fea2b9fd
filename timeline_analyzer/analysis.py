"""Paths to one Analysis."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .core.context import JobContext, Throughput
from .core.errors import InputError
from .core.finding_ids import FindingId
from .core.findings import Finding, plain_note
from .core.transport import Transport
from .core.units import format_names
from .diagnosis.bandwidth import Bandwidth
from .diagnosis.diagnose import Diagnosis, diagnose
from .diagnosis.figures import (
    QueueFigures,
    RankLateness,
    StepFigures,
    StretchFigures,
    TimelineFigures,
    logged_step_figures,
    queue_figures,
    rank_lateness,
    step_figures,
    stretch_figures,
    timeline_figures,
)
from .diagnosis.groups import GroupFigures, group_figures
from .diagnosis.history.attempts import EarlierAttempt, about_earlier_attempts
from .diagnosis.phase_figures import PhaseFigures, phase_figures
from .diagnosis.wall_time import WallTime, wall_time
from .host_state.facts import HostFacts
from .host_state.load import HostLoad
from .logs.facts import Damage, LogFacts
from .readers.inputs import Inputs, find_inputs
from .readers.job import read_job
from .readers.reader import PathLike
from .readers.standstill import read_standstill
from .recording.history import StepHistory
from .recording.phases import PhaseRecord
from .recording.profile import Profile
from .recording.recording import Activity, Recording, TensorCost
from .recording.script import Script
from .recording.step_times import Starts, StepTimes
from .store.live import Heartbeat
from .store.run import RunRecord
from .streams import Progress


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
    profile: Profile | None = None
    recorder: StepTimes | None = None
    stretches: list[StretchFigures] | None = None
    host_load: list[HostLoad] | None = None
    groups: list[GroupFigures] | None = None
    phases: PhaseFigures | None = None
    wall_time: WallTime | None = None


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
    heartbeat: Heartbeat | None = None
    script: Script | None = None


def study(
    path: PathLike | Sequence[PathLike] | None = None,
    *,
    logs: Sequence[PathLike] = (),
    link_gbit_s: float | None = None,
    ranks: int | None = None,
    metric: str | None = None,
    steps: tuple[int, int | None] | None = None,
    link_is_ethernet: bool = False,
    progress: Progress | None = None,
) -> Study:
    paths = as_list(path)
    inputs = find_inputs(paths, as_list(logs))
    facts = _log_facts(inputs, metric, progress) if inputs.logs or metric is not None else LogFacts()
    if not (inputs.files or inputs.record or inputs.dumps):
        _require_a_readable_log(facts)
    context = replace(inputs.context_with(facts), link_gbit_s=link_gbit_s, link_is_ethernet=link_is_ethernet)
    job = read_job(inputs, context, facts, ranks, progress, steps)
    recording, history, step_times, context, notes = job.recording, job.history, job.step_times, job.context, job.notes
    standstill = read_standstill(inputs)
    notes += standstill.notes
    phases = job.phases
    if steps:
        recording, history, phases = _chosen_steps(steps, recording, history, phases)
    diagnosis = diagnose(
        recording,
        facts,
        context,
        inputs.hosts,
        step_times,
        history=history,
        phases=phases,
        samples=job.samples,
        as_one_stretch=bool(steps),
        snapshot=standstill.snapshot,
        raised=standstill.raised,
    )
    source = (
        history if diagnosis.evidence.has_only_logged_steps or (recording and not recording.is_window) else recording
    )
    if metric is not None and not facts.throughput:
        notes.append(
            plain_note(FindingId.METRIC_NOT_FOUND, f"No line of the log matches --metric {metric!r} with a number.")
        )
    findings = diagnosis.findings
    if inputs.earlier_attempts and not steps:
        earlier = about_earlier_attempts([_earlier_attempt(folder, link_gbit_s) for folder in inputs.earlier_attempts])
        findings = [*findings, earlier] if earlier.severity == "note" else [earlier, *findings]
    replay = diagnosis.evidence.replay
    analysis = Analysis(
        timeline=timeline_figures(recording, context.ranks) if recording else None,
        activities=recording.activities if recording else None,
        steps=_step_figures(source, diagnosis),
        queue=queue_figures(replay),
        bandwidth=diagnosis.evidence.bandwidth,
        transport=diagnosis.evidence.transport,
        throughput=facts.throughput,
        rank_lateness=rank_lateness(replay.table, context.ranks) if replay else None,
        tensors=(recording.costliest_tensors or None) if recording else None,
        findings=findings + notes,
        profile=recording.profile if recording else None,
        recorder=step_times,
        stretches=stretch_figures(diagnosis) or None,
        host_load=list(diagnosis.evidence.load) or None,
        groups=group_figures(replay.table, context.ranks) if replay else None,
        phases=phase_figures(phases, diagnosis.evidence),
        wall_time=None if steps else _wall_time(diagnosis, inputs, job.starts),
    )
    name = format_names([os.fspath(name) for name in paths] or facts.files)
    return Study(name, analysis, diagnosis, facts, context, inputs.record, inputs.hosts, inputs.heartbeat, job.script)


def _log_facts(inputs: Inputs, metric: str | None, progress: Progress | None) -> LogFacts:
    from .logs.reader import read_logs, redirected_output  # its patterns take a seventh of the start-up

    facts = read_logs(inputs.logs, metric, progress)
    if not inputs.record and "-" not in inputs.logs and (redirected := redirected_output(facts)):
        return read_logs([*inputs.logs, *redirected], metric, progress)
    return facts


def _step_figures(source: Recording | StepHistory | None, diagnosis: Diagnosis) -> StepFigures | None:
    if isinstance(source, StepHistory) and source.is_logged:
        return logged_step_figures(source)
    return step_figures(source.steps, diagnosis) if source else None


def _wall_time(diagnosis: Diagnosis, inputs: Inputs, starts: Starts | None) -> WallTime | None:
    record, heartbeat = inputs.record, inputs.heartbeat
    began_s = record.began_s if record else None
    if record is None or began_s is None or diagnosis.evidence.has_only_logged_steps:
        return None
    seconds = heartbeat.time - began_s if heartbeat else record.outcome.seconds
    return wall_time(diagnosis, began_s, seconds, starts, bool(inputs.earlier_attempts)) if seconds else None


def _earlier_attempt(folder: Path, link_gbit_s: float | None) -> EarlierAttempt:
    try:
        analysis = study(folder, link_gbit_s=link_gbit_s).analysis
    except InputError:
        return EarlierAttempt(folder.name, None)
    return EarlierAttempt(folder.name, analysis.steps.count if analysis.steps else 0, analysis.findings)


def _chosen_steps(
    steps: tuple[int, int | None], recording: Recording | None, history: StepHistory | None, phases: PhaseRecord | None
) -> tuple[Recording | None, StepHistory | None, PhaseRecord | None]:
    first, stop = steps[0], math.inf if steps[1] is None else steps[1]
    known = [source.steps for source in (history, recording) if source and len(source.steps)]
    if not known:
        raise InputError("--steps needs a timeline, traces or a log with whole steps, and there are none: leave it out")
    recording, history = recording and recording.between(first, stop), history and history.between(first, stop)
    if not any(source.steps.measured.any() for source in (history, recording) if source):
        numbers = known[0].number
        raise InputError(
            f"--steps chooses no step that could be measured: the recording has steps {numbers[0]} to {numbers[-1]}, "
            "and its first few are warm-up"
        )
    if recording and recording.is_window and not recording.table:
        recording = None  # the profile is of other steps
    if phases and history and len(measured := history.steps[history.steps.measured]):
        # In a long job, the rows at the edges also hold some other steps.
        first = min(first, int(measured.number[0] - history.counts_of(measured)[0] + 1))
        stop = max(stop, int(measured.number[-1]) + 1)
    phases = phases and phases.between(first, stop)
    return recording, history, phases if phases and len(phases.rows) else None


def as_list(names: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    return [names] if isinstance(names, (str, os.PathLike)) else list(names or ())


def _require_a_readable_log(facts: LogFacts) -> None:
    if all(facts.damage.get(file) in (Damage.BINARY, Damage.UNREADABLE) for file in facts.files):
        what = "is a binary file, not a log" if facts.damage[facts.files[0]] is Damage.BINARY else "cannot be read"
        raise InputError(f"{facts.files[0]} {what}: give the text that the job printed")

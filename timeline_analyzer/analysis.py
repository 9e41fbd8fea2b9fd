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
    queue_figures,
    rank_lateness,
    step_figures,
    stretch_figures,
    timeline_figures,
)
from .diagnosis.history.attempts import EarlierAttempt, about_earlier_attempts
from .hosts.facts import HostFacts, with_host_facts
from .hosts.load import HostLoad
from .hosts.samples import Samples, read_samples
from .logs.facts import Damage, LogFacts
from .logs.reader import read_logs
from .readers.horovod.source import read_recording
from .readers.inputs import Inputs, PathLike, find_inputs
from .readers.pytorch.source import EmptyTracesError, read_traces
from .readers.pytorch.step_logs import read_step_logs
from .recording.history import StepHistory
from .recording.profile import Profile
from .recording.recording import Activity, Recording, TensorCost
from .recording.step_times import StepTimes
from .recording.summary import read_summary, with_summary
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
    facts = read_logs(inputs.logs, metric, progress)
    if not (inputs.timeline or inputs.traces or inputs.record):
        _require_a_readable_log(facts)
    context = replace(inputs.context, link_gbit_s=link_gbit_s, link_is_ethernet=link_is_ethernet)
    step_times, history, other_traces = read_step_logs(inputs.step_logs, inputs.traces)
    inputs.traces = [trace for trace in inputs.traces if trace not in other_traces]
    if step_times:  # a launcher's count can be one of agents, each of which starts several ranks
        context = replace(context, ranks=step_times.ranks)
    hints = replace(context, settings=facts.settings | context.settings, ranks=ranks or context.ranks)
    recording, notes = _read_timeline(inputs, hints, progress)
    if inputs.step_logs and not step_times and not inputs.heartbeat:
        notes.append(
            plain_note(FindingId.INCOMPLETE_RUN, f"{inputs.step_logs[0]} is damaged, so pauses are not judged.")
        )
    if other_traces:
        notes.append(_other_attempts_note(other_traces))
    seen = recording.ranks if recording else None
    if ranks and seen and ranks < seen:
        raise InputError(f"--ranks is {ranks}, but {inputs.timeline or paths[0]} shows {seen} ranks: leave --ranks out")
    # A timeline that holds only a process set's collectives shows fewer ranks than the launcher started.
    context = replace(context, ranks=ranks or max(seen or 0, context.ranks or 0) or None)
    if step_times and len(step_times.hosts) < step_times.ranks and len(context.hosts) == 1:
        context = replace(context, hosts=())  # the script has joined ranks that the command did not start
    context = replace(context, hosts=_hosts_of_the_ranks(recording, step_times, inputs.record, facts) or context.hosts)
    context = with_host_facts(context, inputs.hosts)
    samples = read_samples(inputs.samples)
    if inputs.samples and not samples and not inputs.heartbeat:
        notes.append(
            plain_note(FindingId.INCOMPLETE_RUN, f"{inputs.samples[0]} is damaged, so the hosts' load is not judged.")
        )
    if recording and not recording.profile:
        history = _history_of(recording, inputs, samples, notes)
        recording.job_bytes = float(history.steps.bytes.sum())
    if steps:
        recording, history = _chosen_steps(steps, recording, history)
    diagnosis = diagnose(
        recording,
        facts,
        context,
        inputs.hosts,
        step_times,
        history=history,
        samples=samples,
        as_one_stretch=bool(steps),
    )
    source = recording if recording is None or recording.profile else history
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
        steps=step_figures(source.steps, diagnosis) if source else None,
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
    )
    name = format_names([os.fspath(name) for name in paths] or facts.files)
    return Study(name, analysis, diagnosis, facts, context, inputs.record, inputs.hosts, inputs.heartbeat)


def _earlier_attempt(folder: Path, link_gbit_s: float | None) -> EarlierAttempt:
    try:
        analysis = study(folder, link_gbit_s=link_gbit_s).analysis
    except InputError:
        return EarlierAttempt(folder.name, None)
    return EarlierAttempt(folder.name, analysis.steps.count if analysis.steps else 0, analysis.findings)


def _other_attempts_note(traces: Sequence[PathLike]) -> Finding:
    names = format_names([os.path.basename(trace) for trace in traces], 3)
    summary = f"The job started more than once, and one attempt was read. These traces are of another: {names}."
    return plain_note(FindingId.TRACES_LEFT_OUT, summary, "To read them, give them to `analyze` by name.")


def _history_of(recording: Recording, inputs: Inputs, samples: Samples, notes: list[Finding]) -> StepHistory:
    steps, epoch_us = recording.steps, recording.epoch_us
    if inputs.summary and recording.dropped_bytes:
        try:
            steps = with_summary(steps, read_summary(inputs.summary))
        except InputError as error:
            notes.append(
                plain_note(FindingId.INCOMPLETE_RUN, f"{error}. Only the steps that the timeline holds are judged.")
            )
    if epoch_us is None and samples.timeline_seen_s:
        epoch_us = round(samples.timeline_seen_s * 1e6)
    return StepHistory(steps, epoch_us)


def _chosen_steps(
    steps: tuple[int, int | None], recording: Recording | None, history: StepHistory | None
) -> tuple[Recording | None, StepHistory | None]:
    first, stop = steps[0], math.inf if steps[1] is None else steps[1]
    known = [source.steps for source in (history, recording) if source and len(source.steps)]
    if not known:
        raise InputError("--steps needs a timeline or traces with whole steps, and there are none: leave it out")
    recording, history = recording and recording.between(first, stop), history and history.between(first, stop)
    if not any(source.steps.measured.any() for source in (history, recording) if source):
        numbers = known[0].number
        raise InputError(
            f"--steps chooses no step that could be measured: the recording has steps {numbers[0]} to {numbers[-1]}, "
            "and its first few are warm-up"
        )
    return recording, history


def as_list(names: PathLike | Sequence[PathLike] | None) -> list[PathLike]:
    return [names] if isinstance(names, (str, os.PathLike)) else list(names or ())


def _hosts_of_the_ranks(
    recording: Recording | None, step_times: StepTimes | None, record: RunRecord | None, facts: LogFacts
) -> tuple[str, ...]:
    """Empty unless every rank has given its host."""
    profile = recording.profile if recording else None
    names: list[str | None] = []
    if step_times and len(step_times.hosts) == step_times.ranks:
        names = [*step_times.hosts.values()]
    elif profile and recording and len(profile.ranks) == recording.ranks:
        names = [entry.host for entry in profile.ranks]
    hosts = tuple(dict.fromkeys(filter(None, names))) if all(names) else ()
    # Containers on different hosts often have one name.
    fewest = max(record.host_count or len(record.hosts) if record else 0, 2 if facts.nccl_spans_nodes else 0)
    return hosts if len(hosts) >= fewest else ()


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
        plain_note(FindingId.INCOMPLETE_RUN, f"{note[0].upper()}{note[1:].rstrip('.')}.")
        for note in (record.notes if record else [])
    ]
    if inputs.timeline is None and not inputs.traces:
        return None, notes
    try:
        if inputs.timeline:
            recording = read_recording(inputs.timeline, context, progress)
        else:
            recording = read_traces(inputs.traces, context, progress)
    except InputError as error:
        if isinstance(error, EmptyTracesError) and inputs.step_logs:
            return None, [
                *notes,
                plain_note(FindingId.TOO_FEW_STEPS, "The profiler stopped before one whole step had ended."),
            ]
        if not record:
            raise
        problem = "The timeline holds no step yet." if inputs.heartbeat else f"{error}."
        return None, [*notes, plain_note(FindingId.INCOMPLETE_RUN, problem)]
    if record and record.outcome.succeeded and recording.cut_off:
        summary = "The job ended well, but its timeline is cut off. The disk that it went to may have been full."
        notes.append(
            plain_note(FindingId.INCOMPLETE_RUN, summary, "Set HVD_TIMELINE_SCRATCH to a local folder with more room.")
        )
    return recording, notes

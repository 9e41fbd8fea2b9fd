"""Reads all that was recorded of one job. From here on, it does not matter which source it came from."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace

from msgspec import Struct

from ..core.context import JobContext
from ..core.errors import EmptyRecordingError, InputError
from ..core.finding_ids import FindingId
from ..core.findings import Finding, plain_note
from ..core.frameworks import JAX
from ..core.libraries import under_libraries
from ..core.units import format_names
from ..host_state.facts import with_host_facts
from ..host_state.samples import Samples, read_samples
from ..logs.facts import LogFacts
from ..recording.history import StepHistory
from ..recording.phases import PhaseRecord
from ..recording.recording import Recording
from ..recording.script import Script
from ..recording.step_times import Starts, StepTimes
from ..recording.summary import read_summary, with_summary
from ..store.run import RunRecord
from ..streams import Progress
from .inputs import Inputs
from .logged_steps import logged_history
from .pool import reading_on
from .pytorch.light_record import read_light_record
from .pytorch.step_logs import read_step_logs, starts_of
from .pytorch.windows import first_step_of, one_window
from .reader import PathLike


class RecordedJob(Struct, frozen=True):
    recording: Recording | None  # the steps that are there in detail
    history: StepHistory | None  # all steps
    step_times: StepTimes | None
    phases: PhaseRecord | None
    starts: Starts | None
    script: Script | None
    samples: Samples
    context: JobContext  # with the ranks and hosts that the files show
    notes: list[Finding]  # on what could not be read


def read_job(
    inputs: Inputs,
    context: JobContext,
    facts: LogFacts,
    ranks: int | None,
    progress: Progress | None,
    steps: tuple[int, int | None] | None = None,
) -> RecordedJob:
    """`ranks` is the user's own word on the size of the job. Of several profiles, `steps` choose one."""
    attempt = read_step_logs(inputs.step_logs, inputs.traces)
    step_times, other_traces = attempt.step_times, attempt.other_traces
    phases, history = read_light_record(attempt, inputs.phase_rows)
    if step_times and history and len(history.steps):  # a killed rank's rows can be ahead of its step times
        step_times = replace(step_times, steps=max(step_times.steps, int(history.steps.number[-1]) + 1))
    inputs.files = one_window([path for path in inputs.files if path not in other_traces], steps)
    if step_times:  # a launcher's count can be one of agents, each of which starts several ranks
        framework = JAX if "jax" in step_times.libraries else under_libraries(context.framework, step_times.libraries)
        context = replace(context, ranks=step_times.ranks, framework=framework)
    hints = replace(context, settings=facts.settings | context.settings, ranks=ranks or context.ranks)
    recording, notes = _read_recording(inputs, hints, progress)
    if inputs.step_logs and not step_times and not inputs.heartbeat:
        notes.append(
            plain_note(FindingId.INCOMPLETE_RUN, f"{inputs.step_logs[0]} is damaged, so pauses are not judged.")
        )
    if other_traces:
        notes.append(_other_attempts_note(other_traces))
    seen = recording.ranks if recording else None
    if ranks and seen and ranks < seen:
        raise InputError(f"--ranks is {ranks}, but {inputs.files[0]} shows {seen} ranks: leave --ranks out")
    # A timeline that holds only a process set's collectives shows fewer ranks than the launcher started.
    context = replace(context, ranks=ranks or max(seen or 0, context.ranks or 0) or None)
    if step_times and len(step_times.hosts) < step_times.ranks and len(context.hosts) == 1:
        context = replace(context, hosts=())  # the script has joined ranks that the command did not start
    context = replace(context, hosts=_hosts_of_the_ranks(recording, step_times, inputs.record, facts) or context.hosts)
    context = with_host_facts(context, inputs.hosts)
    # A JAX process can have several devices, and each is a rank. What is known of the process goes to its first one.
    each = max((seen or 0) // step_times.ranks, 1) if step_times and context.framework is JAX else 1
    samples = read_samples(inputs.samples, each)
    if step_times:
        step_times = replace(step_times, hosts={rank * each: host for rank, host in step_times.hosts.items()})
    if inputs.samples and not samples and not inputs.heartbeat:
        notes.append(
            plain_note(FindingId.INCOMPLETE_RUN, f"{inputs.samples[0]} is damaged, so the hosts' load is not judged.")
        )
    if recording and not recording.is_window:
        history = _history_of(recording, inputs, samples, notes)
        recording.job_bytes = float(history.steps.bytes.sum())
    if facts.steps and not recording and not step_times:
        history = logged_history(facts.steps)
    script = next((log.script for log in attempt.logs.values() if log.script), None)
    return RecordedJob(recording, history, step_times, phases, starts_of(attempt), script, samples, context, notes)


def files_of_steps(inputs: Inputs, steps: tuple[int, int | None]) -> list[PathLike]:
    """Of a job that was profiled or started several times, the files that `read_job` would read for these steps."""
    other_traces = read_step_logs(inputs.step_logs, inputs.traces).other_traces
    return one_window([path for path in inputs.files if path not in other_traces], steps)


def count_traces(inputs: Inputs, first_step: int) -> tuple[int, int]:
    """How many ranks' traces of the window from that step have come, and how many ranks the job has."""
    step_times = read_step_logs([path for path in inputs.step_logs if path.name.startswith("rank-0.")]).step_times
    return sum(first_step_of(trace) == first_step for trace in inputs.traces), step_times.ranks if step_times else 1


def _read_recording(
    inputs: Inputs, context: JobContext, progress: Progress | None
) -> tuple[Recording | None, list[Finding]]:
    """A run that left no usable timeline still has a log to diagnose."""
    record = inputs.record
    notes = [
        plain_note(FindingId.INCOMPLETE_RUN, f"{note[0].upper()}{note[1:].rstrip('.')}.")
        for note in (record.notes if record else [])
    ]
    if not inputs.reader or not inputs.files:
        return None, notes
    try:
        with reading_on("this process") if inputs.heartbeat else nullcontext():  # a running job needs its memory
            recording = inputs.reader.read(inputs.files, context, progress)
    except InputError as error:
        if isinstance(error, EmptyRecordingError) and inputs.step_logs:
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

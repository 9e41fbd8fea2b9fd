"""A job that has stopped moving. Every source of that becomes one snapshot, which `diagnosis/hangs/` judges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.snapshot import Absence, Process, RankState, Snapshot, joined
from ....core.units import counted, format_ms, format_ranks
from ....logs.errors.rules import TIMEOUT
from ....logs.facts import Kind
from ...evidence import Evidence
from ...faults import Fault, Onset, Words
from ...hangs.cures import cure
from ...hangs.horovod import absent_by_the_log, absent_from, absent_rank_unknown
from ...silence import SURELY_HUNG_S, WITHOUT_STEPS_MS, Silence, long_silence
from ...transport.single_host import world_size

# A killed job leaves negotiations open for up to a step or so; a hang, for far longer.
_STALL_STEPS, _SHORTEST_STALL_MS = 10, 2_000


def detect(evidence: Evidence) -> Iterator[Fault]:
    context, silence = evidence.context, long_silence(evidence)
    if evidence.snapshot and evidence.snapshot.is_live:
        fault = _judged(evidence.snapshot, evidence)
    else:
        fault = _from_the_files(evidence, silence) or (_of_the_silence(silence, evidence) if silence else None)
    recording = evidence.recording
    if fault:
        is_dated = silence or (evidence.snapshot and evidence.snapshot.has_steps)
        yield replace(fault, onset=_after_the_last_step(evidence)) if is_dated else fault
    elif recording and recording.open_negotiations and not recording.has_cycle_marks and not context.is_running:
        yield _ended_while_waiting(evidence)


def _after_the_last_step(evidence: Evidence) -> Onset:
    history = evidence.history
    return Onset(int(history.steps.number[-1]) + 1, history.end_time()) if history and len(history.steps) else Onset()


def _judged(snapshot: Snapshot, evidence: Evidence) -> Fault | None:
    from ...hangs.verdict import judge  # slow to import, and most jobs do not hang
    from ...hangs.words import hang_fault

    verdict = judge(snapshot, is_ending=True)
    return hang_fault(verdict, evidence.host_of_rank) if verdict else None


def _from_the_files(evidence: Evidence, silence: Silence | None) -> Fault | None:
    facts, context = evidence.facts, evidence.context
    world = world_size(facts, context)
    of_horovod = absent_by_the_log(facts, world)
    of_the_timeline = _open_negotiations(evidence, silence, world)
    if any(absence.ranks for absence in of_horovod):  # its lists are whole, unlike the timeline's
        of_the_timeline = [absent_rank_unknown(absence.quotes) for absence in of_the_timeline[:1]]
    # A timeout in the log is the job's first error, and that finding has the log's own evidence.
    has_timed_out = any(error.rule.name == TIMEOUT for error in facts.errors)
    is_past = context.exit_code == 0 or context.is_running or (has_timed_out and not evidence.snapshot)
    of_the_log = [
        found
        for found in facts.snapshots
        if not is_past and (found.absences or _has_stacks(found) or evidence.snapshot)
    ]
    own = Snapshot(absences=[*of_horovod, *of_the_timeline], world=world)
    snapshot = joined([*filter(None, [evidence.snapshot]), *of_the_log, own, _of_the_samples(silence)])
    fault = _judged(snapshot, evidence) if snapshot else None
    if fault and of_horovod and _has_gone_on(evidence, silence):
        words = replace(fault.words(), summary=f"{fault.summary} Later the job went on.")
        return replace(fault, severity="warning", facts=words)
    return fault


def _has_stacks(snapshot: Snapshot) -> bool:
    return any(state.process for state in snapshot.ranks)


def _has_gone_on(evidence: Evidence, silence: Silence | None) -> bool:
    """After Horovod's stall warning."""
    context, recording = evidence.context, evidence.recording
    warnings = [error for error in evidence.facts.errors if error.rule.finding == FindingId.STALLED_RANK]
    has_ended_well = context.exit_code == 0 and not evidence.facts[Kind.STALL_SHUTDOWN]
    goes_on = context.is_running and context.silent_s is not None
    went_on = not (recording and recording.open_negotiations) and (
        has_ended_well or all(one.survived for one in warnings)
    )
    return bool(warnings) and not silence and (goes_on or went_on)


def _open_negotiations(evidence: Evidence, silence: Silence | None, world: int | None) -> list[Absence]:
    recording = evidence.recording
    if not recording or not recording.open_negotiations:
        return []
    waiting = recording.open_negotiations
    oldest = min(waiting, key=lambda negotiation: negotiation.begin_us)
    step_ms = evidence.replay.table.median_ms if evidence.replay else None
    # While other collectives go on, the job is not stalled.
    open_ms = (recording.end_us - max(recording.last_collective_end_us or 0, oldest.begin_us)) / 1e3
    limit_ms = max(_STALL_STEPS * step_ms, _SHORTEST_STALL_MS) if step_ms else WITHOUT_STEPS_MS
    count = counted(len(waiting), "negotiation")
    if silence:
        lines = [f"no collective ended for {format_ms(silence.ms)}, with {count} open", *silence.evidence]
    elif open_ms > limit_ms and not evidence.context.is_running:
        step = f"; a step takes {format_ms(step_ms)}" if step_ms else ""
        lines = [f"{count} had been open for {format_ms(open_ms)} when the timeline ended{step}"]
    else:
        return []
    absences = [replace(absence, quotes=[*lines, *absence.quotes]) for absence in absent_from(waiting, world)]
    return absences or [absent_rank_unknown([*lines, f"the first: {oldest.tensor}"])]


def _of_the_samples(silence: Silence | None) -> Snapshot:
    reason = silence.reason if silence else None
    if not reason or reason.cause != "stopped":
        return Snapshot(remarks=[reason.evidence] if reason else [])
    states = [RankState(rank=rank, process=Process(state="stopped")) for rank in reason.ranks]
    return Snapshot(ranks=states, absences=[Absence(frozenset(reason.ranks), "the next collective", [reason.evidence])])


def _of_the_silence(silence: Silence, evidence: Evidence) -> Fault:
    """Nothing is known of the ranks."""
    summary = f"The job {'has' if evidence.context.is_running else 'had'} made no progress for {format_ms(silence.ms)}."
    if silence.step is None:
        summary += " It hangs, or it is slow to start."
    else:
        summary += " It hangs, or this pause is longer than any before."
    reason = silence.reason
    if reason:
        summary += f" {evidence.job.with_hosts(reason.ranks[:1], begins_sentence=True)} {reason.words}."
    lines = silence.evidence + ([reason.evidence] if reason else [])
    return Fault(
        id=FindingId.NO_PROGRESS,
        severity="critical" if silence.ms >= SURELY_HUNG_S * 1e3 and silence.step else "warning",
        facts=Words(summary, lines, reason.advice if reason else cure("unknown")),
        cause=reason.cause if reason else None,
        ranks=reason.ranks[:1] if reason else [],
    )


def _ended_while_waiting(evidence: Evidence) -> Fault:
    assert evidence.recording
    waiting = evidence.recording.open_negotiations
    absences = absent_from(waiting, world_size(evidence.facts, evidence.context))
    whom = f", waiting for {format_ranks(sorted(absences[0].ranks))}" if absences else ""
    return Fault(
        id=FindingId.OPEN_NEGOTIATION,
        facts=Words(
            summary=f"The timeline ends with {counted(len(waiting), 'negotiation')} open{whom}. "
            "That happens if a job is stopped, and also if it hangs.",
            advice="If it hung, pass its log to --log, or record cycles, which show how long it waited:",
            settings=Settings(env={"HOROVOD_TIMELINE_MARK_CYCLES": "1"}),
        ),
    )

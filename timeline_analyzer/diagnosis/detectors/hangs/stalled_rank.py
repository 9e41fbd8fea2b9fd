"""A rank that stopped submitting tensors: by Horovod's warning, or by a negotiation that never ended."""

from __future__ import annotations

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import counted, format_ms, format_ranks
from ....logs.facts import Kind, LogFacts, quotes
from ...evidence import Evidence
from ...faults import Fault, Onset, Words
from ...silence import WITHOUT_STEPS_MS, long_silence
from ...transport.single_host import world_size

# A killed job leaves negotiations open for up to a step or so; a hang, for far longer.
_STALL_STEPS, _SHORTEST_STALL_MS = 10, 2_000

_ADVICE = (
    "See what that rank is doing (`py-spy dump --pid PID`) and read its output for an earlier error. Usual causes: "
    "ranks with different numbers of batches (use hvd.join()), a collective behind an `if rank == 0`, a long "
    "evaluation or checkpoint on one rank."
)
_DIFFERENT_ADVICE = (
    "Every rank must make the same collectives, under the same names. Look for a branch on the rank or on the data, "
    "and for ranks that run different numbers of steps before they evaluate or save."
)


def detect(evidence: Evidence) -> list[Fault]:
    facts, recording = evidence.facts, evidence.recording
    step_ms = evidence.replay.table.median_ms if evidence.replay else None
    world = world_size(facts, evidence.context)
    groups = _missing_groups(facts, world)
    ranks, lines = sorted(_furthest_behind(groups)), _lines_of_the_log(facts)
    waiting = recording.open_negotiations if recording else []
    silence = long_silence(evidence)
    if recording and waiting:
        oldest = min(waiting, key=lambda negotiation: negotiation.begin_us)
        # While other collectives go on, the job is not stalled.
        open_ms = (recording.end_us - max(recording.last_collective_end_us or 0, oldest.begin_us)) / 1e3
        limit_ms = max(_STALL_STEPS * step_ms, _SHORTEST_STALL_MS) if step_ms else WITHOUT_STEPS_MS
        absent = sorted(set(range(world or 0)) - oldest.ready_ranks) if oldest.ready_ranks else []
        if silence:
            ranks = ranks or absent
            lines += [
                f"no collective ended for {format_ms(silence.ms)}, with {counted(len(waiting), 'negotiation')} open",
                *silence.evidence,
                f"the first: {oldest.tensor}",
            ]
        elif open_ms > limit_ms and not evidence.context.is_running:
            ranks = ranks or absent
            lines += [
                f"{counted(len(waiting), 'negotiation')} had been open for {format_ms(open_ms)} when the timeline ended"
                + (f"; a step takes {format_ms(step_ms)}" if step_ms else ""),
                f"the first: {oldest.tensor}",
            ]
        elif not lines and not recording.has_cycle_marks and not evidence.context.is_running:
            return [_ended_while_waiting(len(waiting), absent)]
    if not lines:
        return []
    reason = silence.reason if silence and silence.reason and set(ranks) <= set(silence.reason.ranks) else None
    if reason:
        ranks, lines = ranks or reason.ranks, [reason.evidence, *lines]
    culprit = evidence.with_hosts(ranks) if ranks else "a rank"
    summary, cause = f"The job stalled: {culprit} stopped submitting tensors, and the others waited.", None
    advice = _ADVICE if ranks else f"Horovod names the rank in the job's log after 60 s: pass that to --log. {_ADVICE}"
    if reason:
        summary += f" {reason.sentence_about(ranks)}"
        advice, cause = reason.advice, "stopped" if reason.cause == "stopped" else None
    if _submit_different_tensors(groups, world):
        summary = "The job stalled: its ranks submit different tensors, so each waits for the others."
        advice, cause = _DIFFERENT_ADVICE, "different-tensors"
        if odd := _odd_ranks(groups, len(ranks)):
            summary, ranks = f"{summary} The one that differs is {evidence.with_hosts(odd)}.", odd
    warnings = [error for error in facts.errors if error.rule.finding == FindingId.STALLED_RANK]
    has_ended_well = evidence.context.exit_code == 0 and not facts[Kind.STALL_SHUTDOWN]
    goes_on = evidence.context.is_running and evidence.context.silent_s is not None and not silence
    went_on = not waiting and not silence and (has_ended_well or all(error.survived for error in warnings))
    is_over = bool(warnings) and (goes_on or went_on)
    onset = Onset(silence.step, evidence.history.end_time() if evidence.history else None) if silence else Onset()
    return [
        Fault(
            id=FindingId.STALLED_RANK,
            severity="warning" if is_over else "critical",
            words=Words(f"{summary} Later the job went on." if is_over else summary, lines, advice),
            cause=cause,
            ranks=ranks,
            onset=onset,
        )
    ]


def _missing_groups(facts: LogFacts, world: int | None) -> list[frozenset[int]]:
    """For each set of tensors, the ranks that had not submitted it. The oldest form lists the ranks that had."""
    listed = frozenset().union(*(ranks for _, ranks in facts.stall_groups))
    everyone = frozenset(range(world or max(listed, default=-1) + 1))
    groups = (everyone - ranks if kind is Kind.STALL_READY else ranks for kind, ranks in facts.stall_groups)
    return [group for group in dict.fromkeys(groups) if group]


def _furthest_behind(groups: list[frozenset[int]]) -> frozenset[int]:
    """The ranks that lack every tensor. If there are none, all that lack some."""
    return frozenset.intersection(*groups) or frozenset.union(*groups) if groups else frozenset()


def _lines_of_the_log(facts: LogFacts) -> list[str]:
    kinds = (Kind.STALL, Kind.STALL_MISSING, Kind.STALL_READY, Kind.STALL_SHUTDOWN)
    return list(dict.fromkeys(quote for kind in kinds for quote in quotes(facts[kind], 1)))


def _submit_different_tensors(groups: list[frozenset[int]], world: int | None) -> bool:
    """Then every rank lacks a tensor that another one has submitted."""
    missing = frozenset().union(*groups)
    return len(groups) > 1 and len(missing) >= (world or max(missing) + 1)


def _odd_ranks(groups: list[frozenset[int]], missing: int) -> list[int]:
    """The one side that is a minority, if there is one."""
    smallest = min(groups, key=len)
    is_minority = 2 * len(smallest) < missing and sum(len(group) == len(smallest) for group in groups) == 1
    return sorted(smallest) if is_minority else []


def _ended_while_waiting(count: int, absent: list[int]) -> Fault:
    return Fault(
        id=FindingId.OPEN_NEGOTIATION,
        words=Words(
            summary=f"The timeline ends with {counted(count, 'negotiation')} open"
            + (f", waiting for {format_ranks(absent)}" if absent else "")
            + ". That happens if a job is stopped, and also if it hangs.",
            advice="If it hung, pass its log to --log, or record cycles, which show how long it waited:",
            settings=Settings(env={"HOROVOD_TIMELINE_MARK_CYCLES": "1"}),
        ),
    )

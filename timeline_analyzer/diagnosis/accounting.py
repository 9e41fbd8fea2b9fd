"""Accounts for the whole step: each millisecond is compute, a priced fault, or reported as unexplained."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from ..core.finding_ids import FindingId
from ..core.settings import Settings
from ..core.units import format_ms
from ..recording.table import StepTable
from ..replay.model import Estimate, Replay
from ..replay.scenario import Loss, Scenario, without
from .evidence import Evidence
from .faults import Fault, Measured, Words
from .job import Job
from .kinds import kind_of
from .load.link_state import judge_loss, with_packet_loss
from .pricing import FEW_STEPS, SUM_WARNING_SHARE, WARNING_SHARE, is_large

# Horovod's own defaults are shorter than this.
_HARMLESS_CYCLE_MS = 10
# Of the unexplained time, parts from this share of the step are listed.
_LISTED_SHARE = 0.01
# These are no wait for communication, whether they were reported or not.
_NOT_COMMUNICATION = (Loss.PAUSES, Loss.INPUT, Loss.LAUNCHES)
_PART_WORDS = {
    Loss.LINK: "go to transfers",
    Loss.SLOW_PEER: "go to waiting for other GPUs, or to transfers inside the host",
    Loss.LATE_RANKS: "go to ranks waiting for each other",
    Loss.STAGES: "go to stages waiting for a busier one",
    Loss.CYCLE: "go to waiting for Horovod's next cycle",
    Loss.CALLS: "go to the fixed cost of each collective",
    Loss.COPIES: "go to copies, and to Horovod's own work",
}
_TIMELINE_ADVICE = (
    "Check that the hosts have cores to spare for Horovod's thread, and look at one step in a trace viewer: "
    "`hvd-timeline trim TIMELINE --steps 10:11 -o step.json`. "
    "A process set without rank 0 can also cause this, since the timeline does not show its collectives."
)
_PROFILE_ADVICE = "Check that the hosts have cores to spare, and look at one step of each rank's trace in Perfetto."


@dataclass(frozen=True)
class Account:
    lost: Estimate  # against the step with no fault at all
    unexplained_ms: float


class ComputeBound(Struct, frozen=True):
    communication_ms: float
    step_ms: float
    shows_work: bool

    def words(self, job: Job) -> Words:
        tool = "open a trace in Perfetto" if self.shows_work else "use the framework's profiler"
        return Words(
            summary="The step's time goes to compute or the input pipeline. Tuning the network will not help.",
            evidence=[f"communication adds {format_ms(self.communication_ms)} to a step of {format_ms(self.step_ms)}"],
            advice=f"If the job is still too slow, {tool}, and try synthetic input.",
        )


class UnexplainedWait(Struct, frozen=True):
    parts_ms: dict[str, float]  # by their words, the largest first
    is_one_large_part: bool
    replay_error: float | None  # only where it is too large for any other cost
    loses_packets: bool
    shows_work: bool

    def words(self, job: Job) -> Words:
        summary = "The job waits for communication in several small ways."
        if self.loses_packets:
            summary = "The job waits for its transfers."
        elif self.is_one_large_part:
            summary = "The job waits for communication, and no single known fault explains it."
        lines = [f"{format_ms(ms)} {words}" for words, ms in self.parts_ms.items()]
        if self.replay_error:
            lines.append(
                f"our model of the step is off by {self.replay_error:.0%} for this job, so no other cost is given"
            )
        return Words(
            summary=summary,
            evidence=lines or ["several causes overlap, so removing one alone saves little"],
            advice=_PROFILE_ADVICE if self.shows_work else _TIMELINE_ADVICE,
        )


def settle_account(evidence: Evidence, replay: Replay, faults: Sequence[Fault]) -> tuple[Account, Fault | None]:
    """The account, and what must be said of the time that these faults leave."""
    missing_ms = max(replay.missing_ms, 0) + replay.idle_ms
    saving = replay.saving(without(*Loss))
    lost = Estimate(saving.ms + missing_ms, saving.low_ms + missing_ms, saving.high_ms + missing_ms)
    explained = without(*_NOT_COMMUNICATION, *(loss for fault in faults for loss in kind_of(fault).explains))
    account = Account(lost, max(lost.ms - replay.saved_ms(explained), 0))
    if is_large(account.unexplained_ms, replay) or not replay.is_reliable:
        return account, _unexplained_wait(evidence, replay, explained, account.unexplained_ms)
    if _is_all_compute(replay, faults):
        return account, _cycle_unknown(replay.table) or _compute_bound(replay, lost)
    return account, None


def _is_all_compute(replay: Replay, faults: Sequence[Fault]) -> bool:
    kinds = [kind_of(fault) for fault in faults]
    waits_between_steps = any(fault.id == FindingId.BETWEEN_STEPS and fault.severity != "note" for fault in faults)
    has_bubble = any(fault.id == FindingId.PIPELINE_BUBBLE for fault in faults)
    has_fault = waits_between_steps or has_bubble or any(kind.explains or kind.is_fatal for kind in kinds)
    # A rank that never waits may be the one that the missing ranks wait for.
    return len(replay.table.steps) >= FEW_STEPS and not has_fault and not replay.table.lacks_ranks


def _cycle_unknown(table: StepTable) -> Fault | None:
    """A steady program that waits for a long cycle can look just like one that computes."""
    cycle_ms = (table.cycle.longest_possible_us or 0) / 1e3
    most_ms = min(cycle_ms * len(table.own) / len(table.steps), table.mean_ms)
    if cycle_ms < _HARMLESS_CYCLE_MS or most_ms < SUM_WARNING_SHARE * table.mean_ms:
        return None
    return Fault(
        id=FindingId.CYCLE_UNKNOWN,
        facts=Words(
            summary="The step's time goes to compute, or to waiting for a long cycle. "
            "This timeline does not show which.",
            evidence=[f"Horovod's cycle could be as long as {format_ms(cycle_ms)}"],
            advice="If the job does not set HOROVOD_CYCLE_TIME, it is compute. To be sure, record again with:",
            settings=Settings(env={"HOROVOD_TIMELINE_MARK_CYCLES": "1"}),
        ),
    )


def _compute_bound(replay: Replay, lost: Estimate) -> Fault:
    table = replay.table
    adds_ms = lost.ms - replay.saved_ms(without(Loss.INPUT, Loss.LAUNCHES)) if table.shows_work else lost.ms
    return Fault(id=FindingId.COMPUTE_BOUND, facts=ComputeBound(adds_ms, table.mean_ms, table.shows_work))


def _unexplained_wait(evidence: Evidence, replay: Replay, explained: Scenario, unexplained_ms: float) -> Fault:
    step_ms = replay.table.mean_ms
    explained_ms = replay.saved_ms(explained)
    parts_ms = {
        words: replay.saved_ms(without(part, *explained.without)) - explained_ms
        for part, words in _PART_WORDS.items()
        if part not in explained.without
    }
    parts_ms["are lost between a collective being ready and its start"] = replay.missing_ms
    parts_ms["go to ranks that wait in one group while the others work"] = replay.idle_ms
    largest_first = sorted(parts_ms.items(), key=lambda entry: -entry[1])
    facts = UnexplainedWait(
        parts_ms={words: ms for words, ms in largest_first if ms >= _LISTED_SHARE * step_ms},
        is_one_large_part=largest_first[0][1] >= WARNING_SHARE * step_ms or not replay.is_reliable,
        replay_error=None if replay.is_reliable else replay.error,
        loses_packets=judge_loss(evidence.load) is not None,
        shows_work=replay.table.shows_work,
    )
    fault = Fault(
        id=FindingId.UNEXPLAINED_WAIT,
        severity="warning" if facts.is_one_large_part and replay.error >= WARNING_SHARE else "note",
        facts=facts,
        measured=Measured(step_ms, step_ms - unexplained_ms, gravest="warning" if facts.is_one_large_part else "note"),
    )
    return with_packet_loss(fault, evidence.load)

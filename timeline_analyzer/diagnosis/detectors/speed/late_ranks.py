"""Ranks that work longer than the others of their stage. This needs each rank's own work, as traces give it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_ranks
from ....recording.profile import Profile
from ....recording.work import Work
from ....replay.fair_work import FairWork
from ....replay.model import Replay
from ....replay.scenario import Loss, Scenario, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...load.late_reason import explain_lateness
from ...pricing import FEW_STEPS, WARNING_SHARE, is_large
from .late_work import describe_late_ranks
from .lateness import ON_TIME, TAKING_TURNS_ADVICE, are_late, late_steps, reason_of, taking_turns
from .uneven_work import uneven_work

# These faults can hide a late rank, and it shows once they are cured.
_HIDING = {Loss.LINK: ("slow transfers", "on a fast link"), Loss.STAGES: ("uneven stages", "with even stages")}


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None or replay.all_ranks is None or replay.table.work is None:
        return
    work, fair = replay.table.work, replay.all_ranks.fair
    if is_large(replay.saved_ms(ON_TIME), replay):
        for ranks, cure in _latest_first(replay, work, fair):
            uneven = None if ranks else uneven_work(replay, work, fair, cure)
            yield uneven or _late_work(evidence, profile, replay, ranks, cure, late_steps(replay, cure))
        return
    for loss, (hiding, once_cured) in _HIDING.items():
        delay_ms = replay.saved_ms(without(loss, Loss.LATE_RANKS)) - replay.saved_ms(without(loss))
        if delay_ms >= WARNING_SHARE * (replay.table.mean_ms - replay.saved_ms(without(loss))):
            latest = work.ranks[fair.slow_ranks[0]].tolist() if fair.slow_ranks else []
            line = f"{hiding} hide this delay now; {once_cured} it would cost {format_ms(delay_ms)}"
            yield _late_work(evidence, profile, replay, sorted(latest), Cure(ON_TIME), [line])
            return


def _latest_first(replay: Replay, work: Work, fair: FairWork) -> Iterator[tuple[list[int], Cure]]:
    """The latest ranks with their cure, then those that would be late once these are on time, and so on.

    Say that rank 2 needs 100 ms more than a usual rank, and rank 5 needs 40 ms more.
    Then rank 2 costs 60 ms, and rank 5 costs the 40 ms that are left. Ranks that take turns come last, with no names.
    A few steps do not tell further late ranks from noise. There, one finding has the cost of all the waiting.
    """
    cured, waiting = Scenario(), list[int]()
    for owners in fair.slow_ranks:
        if not is_large(float(work.excess_us[owners].mean()) / 1e3, replay):
            break
        waiting += work.ranks[owners].tolist()
        if len(replay.table.steps) < FEW_STEPS:
            yield sorted(waiting), Cure(ON_TIME)
            return
        on_time = replace(ON_TIME, ranks=frozenset(waiting) | (cured.ranks or frozenset()))
        if is_large(replay.saved_ms(on_time) - replay.saved_ms(cured), replay):
            yield sorted(waiting), Cure(on_time, after=cured)
            cured, waiting = on_time, []
    if is_large(replay.saved_ms(ON_TIME) - replay.saved_ms(cured), replay):
        yield [], Cure(ON_TIME, after=cured)


def _late_work(
    evidence: Evidence, profile: Profile, replay: Replay, ranks: list[int], cure: Cure, lines: list[str]
) -> Fault:
    late = describe_late_ranks(ranks, profile, replay.table) if ranks else None
    lines = [*lines, *(late.words.evidence if late else [])]
    own_ms = replay.saved_ms(replace(ON_TIME, ranks=frozenset(ranks))) if ranks and not cure.scenario.ranks else None
    if own_ms is not None and is_large(replay.saved_ms(ON_TIME) - own_ms, replay):
        lines.append(f"other ranks are late too; a cure of {format_ranks(ranks)} alone gains {format_ms(own_ms)}")
    if cure.after.ranks:
        lines.append(f"this cost shows only after the delay of {format_ranks(sorted(cure.after.ranks))} is cured")
    if replay.table.lacks_ranks:
        lines.append("a rank that has no trace may be even later")

    reason = reason_of(evidence, replay, replay.saving(cure.scenario, cure.after), ranks)
    # The samples would single out the ranks that are named already, or a stage that has other work.
    if not ranks and (cure.after.ranks or replay.table.is_pipeline):
        reason = None
    if late:
        summary, advice, phase = late.words.summary, late.words.advice, late.phase
    else:
        ranks, advice, phase = reason.ranks if reason else [], TAKING_TURNS_ADVICE, None
        summary = are_late(ranks, evidence) if ranks else taking_turns(replay.table, cure.after.ranks or ())
    explanation = explain_lateness(evidence.load, reason, ranks, has_own_advice=phase is not None)
    return Fault(
        id=FindingId.NEGOTIATION_DELAY,
        words=Words(summary, lines, advice),
        cause=phase or (reason.cause if reason else None),
        ranks=ranks,
        hosts=late.hosts if late else [],
        explanation=explanation if reason or not cure.after.ranks else None,
        cure=replace(cure, is_suspicion=replay.table.lacks_ranks),
    )

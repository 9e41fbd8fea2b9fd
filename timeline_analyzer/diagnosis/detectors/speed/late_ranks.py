"""Ranks that work longer than the others of their stage. This needs each rank's own work, as traces give it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.units import format_ms, format_ranks
from ....recording.work import Work
from ....replay.fair_work import FairWork
from ....replay.model import Replay
from ....replay.scenario import Loss, Scenario, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...load.late_reason import explain_lateness
from ...pricing import FEW_STEPS, WARNING_SHARE, is_large
from .late_work import LateWork, compare_with_peers
from .lateness import (
    ON_TIME,
    TAKING_TURNS_ADVICE,
    LateSteps,
    are_late,
    count_latest_ranks,
    late_steps,
    reason_of,
    taking_turns,
)
from .uneven_work import uneven_work

# These faults can hide a late rank, and it shows once they are cured.
_HIDING = {Loss.LINK: ("slow transfers", "on a fast link"), Loss.STAGES: ("uneven stages", "with even stages")}


class HiddenDelay(Struct, frozen=True):
    behind: Loss
    ms: float  # once that is cured

    def lines(self) -> Iterator[str]:
        hiding, once_cured = _HIDING[self.behind]
        yield f"{hiding} hide this delay now; {once_cured} it would cost {format_ms(self.ms)}"


class LateRanks(Struct, frozen=True, kw_only=True):
    ranks: list[int]
    delay: LateSteps | HiddenDelay
    work: LateWork | None  # None unless the traces name the ranks
    latest_ranks: int  # how many take turns as the latest
    alone_ms: float | None  # what a cure of these ranks alone gains, where others are late too
    after_ranks: list[int]  # the delay shows only once these are on time
    lacks_ranks: bool

    def words(self, job: Job) -> Words:
        unplaced = are_late(self.ranks, job) if self.ranks else taking_turns(self.latest_ranks)
        words = self.work.words(job) if self.work else Words(unplaced, advice=TAKING_TURNS_ADVICE)
        lines = [*self.delay.lines(), *words.evidence]
        if self.alone_ms is not None:
            gain = format_ms(self.alone_ms)
            lines.append(f"other ranks are late too; a cure of {format_ranks(self.ranks)} alone gains {gain}")
        if self.after_ranks:
            lines.append(f"this cost shows only after the delay of {format_ranks(self.after_ranks)} is cured")
        if self.lacks_ranks:
            lines.append("a rank that has no trace may be even later")
        return Words(words.summary, lines, words.advice)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay, profile = evidence.replay, evidence.profile
    if replay is None or profile is None or replay.all_ranks is None or replay.table.work is None:
        return
    work, fair = replay.table.work, replay.all_ranks.fair
    if is_large(replay.saved_ms(ON_TIME), replay):
        for ranks, cure in _latest_first(replay, work, fair):
            uneven = None if ranks else uneven_work(replay, work, fair, cure)
            yield uneven or _late_work(evidence, replay, ranks, cure, late_steps(replay, cure))
        return
    for loss in _HIDING:
        delay_ms = replay.saved_ms(without(loss, Loss.LATE_RANKS)) - replay.saved_ms(without(loss))
        if delay_ms >= WARNING_SHARE * (replay.table.mean_ms - replay.saved_ms(without(loss))):
            latest = work.ranks[fair.slow_ranks[0]].tolist() if fair.slow_ranks else []
            yield _late_work(evidence, replay, sorted(latest), Cure(ON_TIME), HiddenDelay(loss, delay_ms))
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
    evidence: Evidence, replay: Replay, ranks: list[int], cure: Cure, delay: LateSteps | HiddenDelay
) -> Fault:
    assert evidence.profile and replay.table.work
    late = compare_with_peers(ranks, evidence.profile, replay.table.work) if ranks else None
    alone_ms = replay.saved_ms(replace(ON_TIME, ranks=frozenset(ranks))) if ranks and not cure.scenario.ranks else None
    are_others_late = alone_ms is not None and is_large(replay.saved_ms(ON_TIME) - alone_ms, replay)

    reason = reason_of(evidence, replay, replay.saving(cure.scenario, cure.after), ranks)
    # The samples would single out the ranks that are named already, or a stage that has other work.
    if not ranks and (cure.after.ranks or replay.table.is_pipeline):
        reason = None
    ranks, phase = ranks or (reason.ranks if reason else []), late.phase if late else None
    facts = LateRanks(
        ranks=ranks,
        delay=delay,
        work=late,
        latest_ranks=count_latest_ranks(replay.table, cure.after.ranks or ()),
        alone_ms=alone_ms if are_others_late else None,
        after_ranks=sorted(cure.after.ranks or ()),
        lacks_ranks=replay.table.lacks_ranks,
    )
    explanation = explain_lateness(evidence.load, reason, ranks, has_own_advice=phase is not None)
    return Fault(
        id=FindingId.NEGOTIATION_DELAY,
        facts=facts,
        cause=phase or (reason.cause if reason else None),
        ranks=ranks,
        hosts=evidence.job.hosts_of(late.ranks) if late else [],
        is_in_compute=late is not None and late.is_in_both_passes,
        explanation=explanation if reason or not cure.after.ranks else None,
        cure=replace(cure, is_suspicion=replay.table.lacks_ranks),
    )

"""Ranks that wait for a late rank, by one rank's view of their arrivals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....recording.delays import RankDelays
from ....recording.last_rank import LastRank
from ....recording.table import StepTable
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...job import Job
from ...load.late_reason import explain_lateness
from ...pricing import WARNING_SHARE, is_large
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
from .process_sets import Doubt, blame, has_sets

# The latest rank is named if its delays make up this share of the cost. So are ranks with this share of its delays.
_SHARE_OF_COST, _SHARE_OF_LATEST = 0.5, 0.6
# Lateness of which less than this share is proved may be the ranks' uneven exit from a slow transfer.
_PROVED_SHARE = 0.1
# A rank is slow in its backward pass if this share of its delay arises between its first gradient and its last.
_GROWING_SHARE = 0.25

_HOST_ADVICE = (
    "Compare its host with the others: input pipeline and disk, other users' processes, CPU binding, GPU clocks "
    "(`nvidia-smi -q -d PERFORMANCE`). Network options will not help."
)
_RANK_0_ADVICE = (
    "Look at what only rank 0 does: logging, summaries, checkpoints, evaluation. It also writes the timeline, "
    "which takes a whole core, so make sure that it has one to spare."
)
_ONE_CORE_ADVICE = "The recording itself may be the cause: record again with `--bind-to none` before looking further."
_UNNAMED = "One rank is slower than the others, which wait for it. This timeline does not show which one."
_UNNAMED_ADVICE = (
    "To name the rank, record again with Horovod's response cache off: "
    "`hvd-timeline run --name-late-ranks -- COMMAND`. Or add:"
)
_HIDDEN = Words(
    summary="The slow transfers could also hide a late rank.",
    evidence=["ranks finish a slow transfer at different times, and that looks like a late rank"],
    advice="Record again once the transfers are faster.",
)
_UNPROVED = "This is uncertain: the ranks may only finish a slow transfer at different times."


class LateArrivals(Struct, frozen=True, kw_only=True):
    ranks: list[int]
    delay: LateSteps
    latest_ranks: int  # how many take turns as the latest
    shows_ranks: bool  # the response cache hides them
    doubt: Doubt | None  # in a job with process sets
    may_be_the_writer: bool  # rank 0 shares one core with the thread that writes the timeline
    is_uncertain: bool

    def words(self, job: Job) -> Words:
        words = self._about_the_ranks(job)
        lines = list(self.delay.lines())
        if self.may_be_the_writer:
            lines.append("rank 0 was bound to one core, and the thread that writes the timeline needs a whole core")
        summary, advice = words.summary, words.advice
        if self.is_uncertain:
            summary = f"{summary} {_UNPROVED}"
            advice = f"If the link is slow, fix that first, and record again. {advice}"
        return Words(summary, [*lines, *words.evidence], advice, words.settings)

    def _about_the_ranks(self, job: Job) -> Words:
        if 0 in self.ranks and job.context.rank0_on_one_core:
            return Words(are_late(self.ranks, job), advice=_ONE_CORE_ADVICE)
        if self.ranks:
            return Words(are_late(self.ranks, job), advice=_RANK_0_ADVICE if self.ranks == [0] else _HOST_ADVICE)
        if not self.shows_ranks:
            summary = self.doubt.words(job).summary if self.doubt else _UNNAMED
            return Words(summary, advice=_UNNAMED_ADVICE, settings=Settings(env={"HOROVOD_CACHE_CAPACITY": "0"}))
        if self.doubt:
            return self.doubt.words(job)
        return Words(taking_turns(self.latest_ranks), advice=TAKING_TURNS_ADVICE)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    last_rank = replay.table.last_rank if replay else None
    if replay is None or last_rank is None or not last_rank.most_late_us.any():
        return
    cost = replay.saving(ON_TIME)
    if is_large(cost.ms, replay):
        yield _by_arrivals(evidence, replay, last_rank, cost)
    # Its share is taken of the step that will be left once the link is cured.
    elif cost.high_ms >= WARNING_SHARE * replay.step(without(Loss.LINK)).ms:
        yield Fault(id=FindingId.NEGOTIATION_DELAY, facts=_HIDDEN, cure=Cure(ON_TIME))


def _by_arrivals(evidence: Evidence, replay: Replay, last_rank: LastRank, cost: Estimate) -> Fault:
    table, world = replay.table, evidence.context.ranks or 0
    group, members = _culprits(table.rank_delays, cost.ms, table)
    blamed = blame(table, group, members, world) if has_sets(table, world) else members
    named, doubt = ([], blamed) if isinstance(blamed, Doubt) else (blamed, None)
    reason = reason_of(evidence, replay, cost, named)
    ranks = named or (reason.ranks if reason else [])
    is_unproved = bool(last_rank.least_late_us.sum() < _PROVED_SHARE * last_rank.late_us.sum())
    facts = LateArrivals(
        ranks=ranks,
        delay=late_steps(replay, Cure(ON_TIME)),
        latest_ranks=count_latest_ranks(table),
        shows_ranks=table.rank_delays is not None,
        doubt=doubt,
        may_be_the_writer=evidence.context.rank0_on_one_core and (0 in named or not named),
        is_uncertain=is_unproved and not reason,
    )
    return Fault(
        id=FindingId.NEGOTIATION_DELAY,
        facts=facts,
        cause=reason.cause if reason else None,
        ranks=ranks,
        is_in_compute=_falls_further_behind(table.rank_delays, named),
        explanation=explain_lateness(evidence.load, reason, ranks, has_own_advice=False),
        cure=Cure(ON_TIME, is_suspicion=is_unproved),
    )


def _falls_further_behind(delays: RankDelays | None, ranks: list[int]) -> bool:
    """Slow input delays all gradients alike. Slow compute delays each one more than the one before."""
    own = delays and delays[np.isin(delays.rank, ranks)]
    return bool(own and own.growth_us.sum() >= _GROWING_SHARE * own.late_us.sum())


def _culprits(delays: RankDelays | None, cost_ms: float, table: StepTable) -> tuple[int, list[int]]:
    """The size of the group that waits most, and its late ranks. Where over half are as late, they take turns."""
    if not delays:
        return 0, []
    group = int(np.argmax(np.bincount(delays.group, delays.late_us)))
    delays = delays[delays.group == group]
    total_us = np.bincount(delays.rank, delays.late_us)
    ranks: list[int] = np.flatnonzero(total_us >= _SHARE_OF_LATEST * total_us.max()).tolist()
    is_clear = table.per_step_ms(total_us.max()) >= _SHARE_OF_COST * cost_ms and 2 * len(ranks) <= group
    return group, ranks if is_clear else []

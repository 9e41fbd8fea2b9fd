"""Ranks that wait for a late rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core.finding_ids import FindingId
from ....core.settings import Settings
from ....core.units import format_ms, format_names, format_ranks
from ....recording.grouped import group_max
from ....recording.profile import Profile
from ....recording.table import RankDelays, StepTable
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, Scenario, without
from ...evidence import Evidence
from ...faults import Cure, Fault, Words
from ...load.late_reason import Reason, explain_lateness, reason_for
from ...pricing import WARNING_SHARE, is_large
from ...rhythm import period_of
from .late_work import describe_late_ranks

# The latest rank is named if its delays make up this share of the cost. So are ranks with this share of its delays.
_SHARE_OF_COST, _SHARE_OF_LATEST = 0.5, 0.6
# Lateness of which less than this share is proved may be the ranks' uneven exit from a slow transfer.
_PROVED_SHARE = 0.1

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
_TAKING_TURNS = "Ranks wait for each other, but the late one changes from step to step."
_TAKING_TURNS_ADVICE = (
    "Look for work that varies from rank to rank and step to step: batches of unequal size or length, a shared file "
    "system under the input pipeline, more busy threads than cores."
)
_HIDDEN = Words(
    summary="The slow transfers could also hide a late rank.",
    evidence=["ranks finish a slow transfer at different times, and that looks like a late rank"],
    advice="Record again once the transfers are faster.",
)
_UNPROVED = "This is uncertain: the ranks may only finish a slow transfer at different times."
_ON_TIME = without(Loss.LATE_RANKS)


def detect_in_stretch(evidence: Evidence) -> Iterator[Fault]:
    replay = evidence.replay
    if replay is None or not replay.table.operations.most_late_us.any():
        return
    cost = replay.saving(_ON_TIME)
    if replay.table.shows_work and evidence.profile:
        yield from _by_measured_work(evidence, evidence.profile, replay, cost)
    elif is_large(cost.ms, replay):
        yield _by_arrivals(evidence, replay, cost)
    # Its share is taken of the step that will be left once the link is cured.
    elif cost.high_ms >= WARNING_SHARE * replay.step(without(Loss.LINK)).ms:
        yield Fault(id=FindingId.NEGOTIATION_DELAY, words=_HIDDEN, cure=Cure(_ON_TIME))


def _by_arrivals(evidence: Evidence, replay: Replay, cost: Estimate) -> Fault:
    operations, delays, lines = replay.table.operations, replay.table.rank_delays, _when(replay, Cure(_ON_TIME))
    group, members = _culprits(delays, cost.ms, replay.table)
    # Rank 0 is the first member of every process set that its timeline shows.
    is_of_a_set = group < (evidence.context.ranks or 0) and members != [0]
    ranks = [] if is_of_a_set else members
    if evidence.context.rank0_on_one_core and (0 in ranks or not ranks):
        lines.append("rank 0 was bound to one core, and the thread that writes the timeline needs a whole core")

    reason = _reason(evidence, replay, cost, ranks)
    ranks = ranks or (reason.ranks if reason else [])
    summary, advice, settings = _TAKING_TURNS, _TAKING_TURNS_ADVICE, Settings()
    if ranks:
        summary, advice = _are_late(ranks, evidence), _RANK_0_ADVICE if ranks == [0] else _HOST_ADVICE
        if 0 in ranks and evidence.context.rank0_on_one_core:
            advice = _ONE_CORE_ADVICE
    elif members:
        summary, advice = _members_are_late(members, group)
    elif delays is None:
        summary, advice, settings = _UNNAMED, _UNNAMED_ADVICE, Settings(env={"HOROVOD_CACHE_CAPACITY": "0"})

    is_unproved = bool(operations.least_late_us.sum() < _PROVED_SHARE * operations.late_us.sum())
    if is_unproved and not reason:
        summary, advice = f"{summary} {_UNPROVED}", f"If the link is slow, fix that first, and record again. {advice}"
    return Fault(
        id=FindingId.NEGOTIATION_DELAY,
        words=Words(summary, lines, advice, settings),
        cause=reason.cause if reason else None,
        ranks=ranks,
        explanation=explain_lateness(evidence.load, reason, ranks, has_own_advice=False),
        cure=Cure(_ON_TIME, is_suspicion=is_unproved),
    )


def _by_measured_work(evidence: Evidence, profile: Profile, replay: Replay, cost: Estimate) -> Iterator[Fault]:
    """Every rank's own time is measured, so a late rank shows even behind a slow link."""
    table = replay.table
    if is_large(cost.ms, replay):
        for ranks, cure in _latest_first(replay, len(profile.ranks)):
            yield _late_work(evidence, profile, replay, ranks, cure, _when(replay, cure))
        return
    fast_link = without(Loss.LINK)
    delay_ms = replay.saving(without(Loss.LINK, Loss.LATE_RANKS), after=fast_link).ms
    if delay_ms >= WARNING_SHARE * replay.step(fast_link).ms:
        _, ranks = _culprits(table.rank_delays, delay_ms, table)
        line = f"slow transfers hide this delay now; on a fast link it would cost {format_ms(delay_ms)}"
        named = ranks if 2 * len(ranks) <= len(profile.ranks) else []
        yield _late_work(evidence, profile, replay, named, Cure(_ON_TIME), [line])


def _latest_first(replay: Replay, traced: int) -> Iterator[tuple[list[int], Cure]]:
    """The latest ranks with their cure, then those that would be late once these are on time, and so on.

    Say that rank 2 needs 100 ms more than a usual rank, and rank 5 needs 40 ms more.
    Then rank 2 costs 60 ms, and rank 5 costs the 40 ms that are left. Ranks that take turns come last, with no names.
    """
    table, cured = replay.table, Scenario()
    delays, named = table.rank_delays, frozenset[int]()
    while True:
        _, ranks = _culprits(delays, replay.saving(_ON_TIME, after=cured).ms, table)
        named |= frozenset(ranks)
        if delays is None or not ranks or 2 * len(named) > traced:
            yield [], Cure(_ON_TIME, after=cured)
            return
        on_time = replace(_ON_TIME, ranks=named)
        delays = delays[~np.isin(delays.rank, ranks)]
        # A rank also arrives late after it has waited in another group. Only its own work makes it a further fault.
        own_work_ms = table.per_step_ms(group_max(delays.step, delays.late_us, len(table.steps)))
        if not is_large(min(replay.saving(_ON_TIME, after=on_time).ms, own_work_ms), replay):
            yield ranks, Cure(_ON_TIME, after=cured)
            return
        yield ranks, Cure(on_time, after=cured)
        cured = on_time


def _late_work(
    evidence: Evidence, profile: Profile, replay: Replay, ranks: list[int], cure: Cure, lines: list[str]
) -> Fault:
    late = describe_late_ranks(ranks, profile) if ranks else None
    lines = [*lines, *(late.words.evidence if late else [])]
    if cure.after.ranks:
        lines.append(f"this cost shows only after the delay of {format_ranks(sorted(cure.after.ranks))} is cured")
    if replay.table.lacks_ranks:
        lines.append("a rank that has no trace may be even later")

    reason = _reason(evidence, replay, replay.saving(cure.scenario, cure.after), ranks)
    if reason and cure.after.ranks and not ranks:  # the samples would single out the ranks that are named already
        reason = None
    if late:
        summary, advice, phase = late.words.summary, late.words.advice, late.phase
    else:
        ranks, advice, phase = reason.ranks if reason else [], _TAKING_TURNS_ADVICE, None
        summary = _are_late(ranks, evidence) if ranks else _TAKING_TURNS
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


def _reason(evidence: Evidence, replay: Replay, cost: Estimate, ranks: list[int]) -> Reason | None:
    return reason_for(evidence.load, max(cost.ms, 0) / replay.table.mean_ms, ranks) if replay.is_reliable else None


def _are_late(ranks: list[int], evidence: Evidence) -> str:
    verb = "is" if len(ranks) == 1 else "are"
    return f"{evidence.with_hosts(ranks, begins_sentence=True)} {verb} late, and the others wait."


def _members_are_late(members: list[int], group: int) -> tuple[str, str]:
    """The summary and the advice."""
    noun, verb = ("Member", "is") if len(members) == 1 else ("Members", "are")
    return (
        f"{noun} {format_names(members, 8)} of a process set of {group} ranks {verb} late, and the others wait.",
        "The timeline does not give that member's rank in the job. Sort the set's ranks, and count from 0: "
        f"`process_set.ranks[{members[0]}]`. {_HOST_ADVICE}",
    )


def _when(replay: Replay, cure: Cure) -> list[str]:
    lost_us = replay.saved_us(cure.scenario) - replay.saved_us(cure.after)
    is_late = lost_us >= lost_us.mean() / 2
    wait = format_ms(lost_us[is_late].mean() / 1e3)
    lines = [f"in {is_late.sum()} of {len(lost_us)} steps, waiting for the last rank adds {wait}"]
    if period := period_of(replay.table.steps.number[is_late]):
        lines.append(f"it happens every {period} steps, as a checkpoint or an evaluation on one rank does")
    return lines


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

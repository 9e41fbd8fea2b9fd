"""Ranks that wait for a late rank."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ....core.finding_ids import FindingId
from ....core.findings import Finding
from ....core.settings import Settings
from ....core.units import format_ms, format_names, format_ranks
from ....recording.profile import Profile
from ....recording.table import RankDelays
from ....replay.model import Estimate, Replay
from ....replay.scenario import Loss, without
from ...evidence import Evidence
from ...pricing import WARNING_SHARE, is_large, priced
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
_TAKING_TURNS = "Ranks wait for each other, but the late one changes from step to step."
_TAKING_TURNS_ADVICE = (
    "Look for work that varies from rank to rank and step to step: batches of unequal size or length, a shared file "
    "system under the input pipeline, more busy threads than cores."
)
_HIDDEN = Finding(
    id=FindingId.NEGOTIATION_DELAY,
    severity="note",
    summary="The slow transfers could also hide a late rank.",
    evidence=["ranks finish a slow transfer at different times, and that looks like a late rank"],
    advice="Record again once the transfers are faster.",
)


def detect(evidence: Evidence) -> Iterator[Finding]:
    replay = evidence.replay
    if replay is None or not replay.table.operations.most_late_us.any():
        return
    cost = replay.saving(without(Loss.LATE_RANKS))
    if evidence.profile:
        yield from _in_a_profile(evidence.profile, replay, cost)
        return
    if not is_large(cost.ms, replay):
        # Its share is taken of the step that will be left once the link is cured.
        if cost.high_ms >= WARNING_SHARE * replay.step(without(Loss.LINK)).ms:
            yield priced(_HIDDEN, cost, replay)
        return
    finding = Finding(
        id=FindingId.NEGOTIATION_DELAY, severity="note", summary="", evidence=_when(replay, cost), advice=""
    )
    finding = _with_culprit(finding, evidence, replay, cost)
    if evidence.context.rank0_on_one_core and (0 in finding.ranks or not finding.ranks):
        finding.evidence.append(
            "rank 0 was bound to one core, and the thread that writes the timeline needs a whole core"
        )

    operations = replay.table.operations
    is_unproved = bool(operations.least_late_us.sum() < _PROVED_SHARE * operations.late_us.sum())
    if is_unproved:
        finding = replace(
            finding,
            summary=f"{finding.summary} This is uncertain: the ranks may only finish a slow transfer at "
            "different times.",
            advice=f"If the link is slow, fix that first, and record again. {finding.advice}",
        )
    yield priced(finding, cost, replay, suspicion=is_unproved)


def _in_a_profile(profile: Profile, replay: Replay, cost: Estimate) -> Iterator[Finding]:
    """Every rank's own time is measured there, so a late rank shows even behind a slow link."""
    finding = Finding(id=FindingId.NEGOTIATION_DELAY, severity="note", summary=_TAKING_TURNS, evidence=[], advice="")
    delay_ms = cost.ms
    if is_large(cost.ms, replay):
        finding.evidence.extend(_when(replay, cost))
    else:
        fast_link = without(Loss.LINK)
        delay_ms = replay.saving(without(Loss.LINK, Loss.LATE_RANKS), after=fast_link).ms
        if delay_ms < WARNING_SHARE * replay.step(fast_link).ms:
            return
        finding.evidence.append(
            f"slow transfers hide this delay now; on a fast link it would cost {format_ms(delay_ms)}"
        )
    delays = replay.table.rank_delays
    _, ranks = _culprits(delays, delay_ms * 1e3 * len(replay.table.steps)) if delays else (0, [])
    if ranks and 2 * len(ranks) <= len(profile.ranks):
        finding = describe_late_ranks(finding, ranks, profile)
    else:
        finding = replace(finding, advice=_TAKING_TURNS_ADVICE)
    if replay.table.lacks_ranks:
        finding.evidence.append("a rank that has no trace may be even later")
    yield priced(finding, cost, replay, suspicion=replay.table.lacks_ranks)


def _when(replay: Replay, cost: Estimate) -> list[str]:
    lost_us = replay.saved_us(without(Loss.LATE_RANKS))
    is_late = lost_us >= cost.ms * 1e3 / 2
    wait = format_ms(lost_us[is_late].mean() / 1e3)
    lines = [f"in {is_late.sum()} of {len(lost_us)} steps, waiting for the last rank adds {wait}"]
    if period := period_of(replay.table.steps.number[is_late]):
        lines.append(f"it happens every {period} steps, as a checkpoint or an evaluation on one rank does")
    return lines


def _with_culprit(finding: Finding, evidence: Evidence, replay: Replay, cost: Estimate) -> Finding:
    delays = replay.table.rank_delays
    if delays is None:
        return replace(
            finding,
            summary="One rank is slower than the others, which wait for it. This timeline does not show which one.",
            advice="To name the rank, record again with Horovod's response cache off: "
            "`hvd-timeline run --name-late-ranks -- COMMAND`. Or add:",
            settings=Settings(env={"HOROVOD_CACHE_CAPACITY": "0"}),
        )
    group, ranks = _culprits(delays, cost.ms * 1e3 * len(replay.table.steps))
    if not ranks:
        return replace(finding, summary=_TAKING_TURNS, advice=_TAKING_TURNS_ADVICE)
    verb = "is" if len(ranks) == 1 else "are"
    # Rank 0 is the first member of every process set that its timeline shows.
    if group < (evidence.context.ranks or 0) and ranks != [0]:
        members = f"{'Member' if len(ranks) == 1 else 'Members'} {format_names(ranks, 8)}"
        return replace(
            finding,
            summary=f"{members} of a process set of {group} ranks {verb} late, and the others wait.",
            advice="The timeline does not give that member's rank in the job. Sort the set's ranks, and count from 0: "
            f"`process_set.ranks[{ranks[0]}]`. {_HOST_ADVICE}",
        )
    advice = _RANK_0_ADVICE if ranks == [0] else _HOST_ADVICE
    if 0 in ranks and evidence.context.rank0_on_one_core:
        advice = _ONE_CORE_ADVICE
    summary = f"{format_ranks(ranks).capitalize()} {verb} late, and the others wait."
    return replace(finding, summary=summary, advice=advice, ranks=ranks)


def _culprits(delays: RankDelays, cost_us: float) -> tuple[int, list[int]]:
    """The size of the group that waits most, and its late ranks. Where over half are as late, they take turns."""
    if not len(delays):
        return 0, []
    group = int(np.argmax(np.bincount(delays.group, delays.late_us)))
    delays = delays[delays.group == group]
    total_us = np.bincount(delays.rank, delays.late_us)
    ranks: list[int] = np.flatnonzero(total_us >= _SHARE_OF_LATEST * total_us.max()).tolist()
    is_clear = total_us.max() >= _SHARE_OF_COST * cost_us and 2 * len(ranks) <= group
    return group, ranks if is_clear else []

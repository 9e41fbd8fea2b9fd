"""PyTorch profiler traces, one for each rank, to a Recording."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...core.context import JobContext
from ...core.errors import EmptyRecordingError, InputError
from ...core.transport import CARRIERS, Carrier
from ...core.units import format_ranks
from ...recording.collective_kinds import OPERATIONS
from ...recording.columns import Array
from ...recording.intervals import Intervals
from ...recording.profile import WORK_PHASES, Profile, ProfiledPause, RankProfile
from ...recording.recording import Activity, Recording
from ...recording.steps import Steps
from ...streams import Progress
from .choice import choose_traces
from .files import files_in, recognises
from .job.collectives import of_the_reference
from .job.division import Division, divide
from .job.matching import Match, is_of_another_attempt, match
from .job.pauses import without_rare_pauses
from .job.tabulate import tabulate
from .rank.collectives import Collectives
from .rank.reduction import Rank, read_rank

__all__ = ["IS_PYTORCH", "files_in", "read", "recognises"]

IS_PYTORCH = True
# An earlier time is no time of day, but counts from the host's start.
_YEAR_2001_US = 10**15


def read(paths: Sequence[str | os.PathLike[str]], context: JobContext, progress: Progress | None = None) -> Recording:
    """`context` gives the number of ranks, where the traces do not show it."""
    traces = [read_rank(path, context.ranks, progress) for path in paths]
    if all(not trace.end_us for trace in traces):
        name, advice = os.fspath(paths[0]), "profile a few training steps, as `hvd-timeline run` does"
        if traces[0].cut_off or traces[0].skipped:
            raise InputError(f"{name} is cut off or damaged: {advice}")
        raise EmptyRecordingError(f"{name} holds no step and no collective: {advice}")
    ranks, remarks = choose_traces(traces)
    matches = _match_all(list(ranks.values()), remarks)
    reference = matches[0].rank
    world = reference.world or context.ranks or (max(ranks) + 1 if max(ranks) else None)
    if world and max(ranks) >= world:
        raise InputError(
            f"the job has {world} ranks, but {ranks[max(ranks)].figures.file} is taken for rank {max(ranks)}"
        )

    matched = of_the_reference(matches)
    division = divide(matches, matched) if len(matched) else None
    table, pauses = None, list[ProfiledPause]()
    if division and division.steps.measured.any():
        division, pauses = without_rare_pauses(matches, division)
        table = tabulate(matches, matched, division, world or 0)
    elif not reference.is_whole.all():
        remarks.append("The GPU's kernels of some collectives are missing: the profiler's buffer may have been full.")
    used = {entry.rank.number for entry in matches}
    figures = [_rank_profile(entry, reference, index, division) for index, entry in enumerate(matches)]
    profile = Profile(
        ranks=sorted(figures, key=lambda entry: entry.rank),
        missing_ranks=[number for number in range(world or 0) if number not in used],
        on_gpu=reference.work.is_gpu,
        shows_forward=reference.shows_forward,
        skipped_events=sum(trace.skipped for trace in ranks.values()),
        remarks=remarks,
        pauses=pauses,
    )
    collectives = reference.collectives
    return Recording(
        begin_us=reference.begin_us,
        end_us=reference.end_us,
        ranks=world,
        carrier=_carrier(collectives),
        collectives=len(collectives),
        last_collective_end_us=int(collectives.end_us.max()) if len(collectives) else None,
        activities=_activities(collectives),
        steps=division.steps if division else Steps.none(),
        table=table,
        cut_off=any(trace.cut_off for trace in ranks.values()),
        profile=profile,
        is_window=True,
        epoch_us=reference.epoch_us if reference.epoch_us + reference.begin_us > _YEAR_2001_US else None,
    )


def _match_all(ranks: list[Rank], remarks: list[str]) -> list[Match]:
    """Ranks that have no step in common with the reference are left out, and a remark says so."""
    usable = [rank for rank in ranks if len(rank.collectives)] or ranks
    most = max(int(rank.is_whole.sum()) for rank in usable)
    reference = next(rank for rank in usable if 2 * rank.is_whole.sum() >= most)
    kept = [match(rank, reference) for rank in (reference, *(rank for rank in usable if rank is not reference))]
    kept = [entry for entry in kept if not is_of_another_attempt(entry, reference)]
    if len(reference.collectives) and kept[0].agrees.any():
        kept = [entry for entry in kept if entry.agrees.any() and (entry.row >= 0).any()]
    if left_out := sorted({rank.number or 0 for rank in ranks} - {entry.rank.number or 0 for entry in kept}):
        remarks.append(
            f"The trace of {format_ranks(left_out)} is left out. It has no whole step in common with that of "
            f"rank {reference.number}."
        )
    return kept


def _rank_profile(entry: Match, reference: Rank, index: int, division: Division | None) -> RankProfile:
    rank, work = entry.rank, entry.rank.work
    ahead_us = rank.epoch_us - reference.epoch_us - entry.offset_us
    figures = replace(rank.figures, rank=rank.number or 0, clock_offset_ms=ahead_us / 1e3)
    if division is None or not division.steps.measured.any():
        return figures
    begin_us, end_us = (
        times[index, division.steps.measured] - entry.offset_us for times in (division.begin_us, division.end_us)
    )

    def mean_ms(clock: Callable[[Array], Array]) -> float:
        return float((clock(end_us) - clock(begin_us)).mean()) / 1e3

    return replace(
        figures,
        phase_ms={name: mean_ms(partial(work.phase_us, phase)) for phase, name in enumerate(WORK_PHASES)},
        waiting_ms=mean_ms(work.waiting.before),
        loader_ms=mean_ms(work.loader_us),
        input_wait_ms=mean_ms(work.input_us),
        launch_ms=mean_ms(work.launch_us) if work.is_gpu else None,
    )


def _carrier(collectives: Collectives) -> Carrier | None:
    libraries = collectives.library[collectives.is_gradient] if collectives.is_gradient.any() else collectives.library
    names, counts = np.unique(libraries, return_counts=True)
    return CARRIERS[names[counts.argmax()]] if len(names) else None


def _activities(collectives: Collectives) -> dict[str, Activity]:
    """The reference rank's collectives, under names such as NCCL_ALLREDUCE."""
    activities = {}
    for library, operation in sorted(
        set(zip(collectives.library.tolist(), collectives.operation.tolist(), strict=True))
    ):
        alike = collectives[(collectives.library == library) & (collectives.operation == operation)]
        activities[f"{library.upper()}_{OPERATIONS[operation]}"] = Activity(
            count=len(alike),
            total_ms=float((alike.end_us - alike.start_us).sum()) / 1e3,
            busy_ms=Intervals.of(alike.start_us, alike.end_us).total_us / 1e3,
        )
    return activities

"""The reduced traces of all ranks to a Recording."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from ...core.context import JobContext
from ...core.errors import InputError
from ...core.transport import CARRIERS, Carrier
from ...core.units import format_ranks
from ...recording.collective_kinds import OPERATIONS
from ...recording.columns import Array
from ...recording.intervals import Intervals
from ...recording.profile import WORK_PHASES, Compilation, Profile, ProfiledPause, RankProfile
from ...recording.recording import Activity, Recording
from ...recording.steps import Steps
from .choice import choose_traces
from .job.compilations import without_compilations
from .job.division import Division, divide
from .job.matching import Matching, match_calls
from .job.numbering import is_of_another_attempt, number_steps
from .job.pauses import without_rare_pauses
from .job.tabulate import tabulate
from .job.times import find_times
from .rank.collectives import Collectives
from .rank.reduction import Rank

# An earlier time is no time of day, but counts from the host's start.
_YEAR_2001_US = 10**15


def join_ranks(traces: list[Rank], remarks: list[str], context: JobContext) -> Recording:
    """`remarks` say what the source has left out or assumed."""
    ranks, more_remarks = choose_traces(traces)
    remarks = [*remarks, *more_remarks]
    reference = _reference(list(ranks.values()))
    world = reference.world or context.ranks or (max(ranks) + 1 if max(ranks) else None)
    if world and max(ranks) >= world:
        raise InputError(
            f"the job has {world} ranks, but {ranks[max(ranks)].figures.file} is taken for rank {max(ranks)}"
        )

    matching = _match_all(list(ranks.values()), reference, world or 0, remarks)
    division, table, pauses = None, None, list[ProfiledPause]()
    compilations: list[Compilation] = []
    if len(matching.calls):
        times = find_times(matching)
        division, compilations = without_compilations(matching, divide(matching, times))
        if division.steps.measured.any():
            division, pauses = without_rare_pauses(matching, division)
            table = tabulate(matching, times, division, world or 0)
    if table is None and not reference.is_whole.all():
        remarks.append("The GPU's kernels of some collectives are missing: the profiler's buffer may have been full.")
    used = {trace.number for trace in matching.traces}
    figures = [_rank_profile(matching, owner, division) for owner in range(len(matching.traces))]
    profile = Profile(
        ranks=sorted(figures, key=lambda entry: entry.rank),
        missing_ranks=[number for number in range(world or 0) if number not in used],
        on_gpu=reference.clocks.is_gpu,
        shows_phases=reference.shows_phases,
        shows_forward=reference.shows_forward,
        skipped_events=sum(trace.skipped for trace in ranks.values()),
        remarks=remarks,
        pauses=pauses,
        compilations=compilations,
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


def _reference(ranks: list[Rank]) -> Rank:
    """The lowest rank that has a fair share of the steps."""
    usable = [rank for rank in ranks if len(rank.collectives)] or ranks
    most = max(int(rank.is_whole.sum()) for rank in usable)
    return next(rank for rank in usable if 2 * rank.is_whole.sum() >= most)


def _match_all(ranks: list[Rank], reference: Rank, world: int, remarks: list[str]) -> Matching:
    """Ranks that have no step in common with the reference are left out, and a remark says so."""
    others = [rank for rank in ranks if rank is not reference and (len(rank.collectives) or not reference.collectives)]
    first, *kept = (number_steps(rank, reference) for rank in (reference, *others))
    kept = [trace for trace in kept if not is_of_another_attempt(trace, reference)]
    matching = match_calls([first, *kept], world)
    has_a_step = (matching.agrees & matching.agrees[0]).any(axis=1)
    if len(reference.collectives) and has_a_step[0] and not has_a_step.all():
        matching = match_calls(list(compress(matching.traces, has_a_step)), world)
    if left_out := sorted({rank.number or 0 for rank in ranks} - {trace.number for trace in matching.traces}):
        remarks.append(
            f"The trace of {format_ranks(left_out)} is left out. It has no whole step in common with that of "
            f"rank {reference.number}."
        )
    return matching


def _rank_profile(matching: Matching, owner: int, division: Division | None) -> RankProfile:
    rank, offset_us = matching.traces[owner].rank, int(matching.offset_us[owner])
    clocks, ahead_us = rank.clocks, rank.epoch_us - matching.traces[0].rank.epoch_us - offset_us
    figures = replace(rank.figures, rank=rank.number or 0, clock_offset_ms=ahead_us / 1e3)
    if division is None or not division.steps.measured.any():
        return figures
    begin_us, end_us = (
        times[owner, division.steps.measured] - offset_us for times in (division.begin_us, division.end_us)
    )

    def mean_ms(clock: Callable[[Array], Array]) -> float:
        return float((clock(end_us) - clock(begin_us)).mean()) / 1e3

    return replace(
        figures,
        phase_ms={name: mean_ms(partial(clocks.phase_us, phase)) for phase, name in enumerate(WORK_PHASES)},
        waiting_ms=mean_ms(clocks.waiting.before),
        loader_ms=mean_ms(clocks.loader_us),
        input_wait_ms=mean_ms(clocks.input_us),
        launch_ms=mean_ms(clocks.launch_us) if clocks.is_gpu else None,
    )


def _carrier(collectives: Collectives) -> Carrier | None:
    libraries = collectives.library[collectives.is_gradient] if collectives.is_gradient.any() else collectives.library
    names, counts = np.unique(libraries, return_counts=True)
    return next((CARRIERS[name] for name in names[np.argsort(-counts)] if name in CARRIERS), None)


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

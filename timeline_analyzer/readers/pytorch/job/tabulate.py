"""Fills the step table from the ranks' matched traces."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....recording.collectives import PROBABLY_WAITS, Collectives
from ....recording.columns import Array
from ....recording.grouped import running_sum
from ....recording.intervals import Intervals
from ....recording.segments import Segments
from ....recording.table import DEFAULT_CYCLE_US, Compute, Cycle, RankDelays, StepTable
from ..rank.work import Work
from .collectives import Joint
from .division import Division, exits_us
from .matching import Match


def tabulate(matches: list[Match], joint: Joint, division: Division, world: int) -> StepTable:
    measured = division.steps.measured
    steps, chosen = division.steps[measured], np.flatnonzero(measured[division.of_row])
    step = (np.cumsum(measured) - 1)[division.of_row[chosen]].astype(np.int32)
    kept, collectives = joint[chosen], matches[0].rank.collectives[joint.source[chosen]]
    segments = Segments.cut(kept.waits >= PROBABLY_WAITS, step, kept.end_us, steps)
    since_begin_us = np.maximum(kept.ready_us - segments.begin_us[segments.of_row], 0)
    held_up_us, usual_us, compute = _ranks_at_rows(matches, joint, division, chosen, segments)
    late_us = np.maximum(since_begin_us - held_up_us - usual_us, 0).astype(np.float32) * (len(matches) > 1)

    nothing = np.zeros(len(kept), np.float32)
    can_shrink = collectives.is_gradient & (collectives.element_bytes > 2)
    start_us = _start_us(kept)
    rows = Collectives(
        step=step,
        place=running_sum(step, np.ones(len(step), np.int64)) - 1,
        operation=collectives.operation,
        is_gradient=collectives.is_gradient,
        tensors=np.ones(len(kept), np.int32),
        bytes=collectives.bytes,
        fp16_bytes=np.where(
            can_shrink, collectives.bytes * 2 // np.maximum(collectives.element_bytes, 1), collectives.bytes
        ),
        ranks=np.where(collectives.ranks > 0, collectives.ranks, world),
        waits=kept.waits,
        requested_at_us=kept.first_ready_us,
        ready_at_us=kept.ready_us,
        earliest_ready_at_us=kept.ready_us,
        latest_ready_at_us=kept.ready_us,
        noticed_at_us=kept.ready_us,
        device_wait_us=nothing,
        last_share=nothing + 1,
        # Every rank's own time is measured, so none of the spread is in doubt.
        spread_us=late_us,
        late_us=late_us,
        least_late_us=late_us,
        exit_us=np.minimum(held_up_us, since_begin_us).astype(np.float32),
        start_at_us=start_us,
        transfer_end_at_us=kept.end_us,
        end_at_us=kept.end_us,
        link_us=_shared_us(start_us, kept.end_us),
        drain_us=nothing,
        inside_us=nothing,
        local_us=nothing,
        on_stream=collectives.library == "nccl",
        on_cpu=collectives.library != "nccl",
        all_were_ready=kept.all_were_ready,
    )
    delays = _rank_delays(matches, division, world) if len(matches) > 1 else None
    return StepTable(
        steps=steps,
        rows=rows,
        cycle=Cycle(DEFAULT_CYCLE_US, "none"),
        rank_delays=delays,
        compute=compute,
        library_polls=False,
        gathers_weights=bool((collectives.is_gradient & collectives.is_scattered).any()),
        lacks_ranks=len(matches) < (world or 2),
    )


def _usual_rank(values: Array) -> Array:
    """The lower median over the ranks, which are the first axis. Of two ranks, that is the quicker one."""
    ordered = np.sort(values, axis=0)  # NaN stands for a rank that took no part, and comes last
    middle = (np.count_nonzero(~np.isnan(ordered), axis=0) - 1) // 2
    usual: Array = np.take_along_axis(ordered, middle[np.newaxis], axis=0)[0]
    return usual


def _start_us(joint: Joint) -> Array:
    """On an idle link, a transfer counts from the last rank's arrival."""
    free_us = np.append(joint.ready_us[0], np.maximum.accumulate(joint.end_us)[:-1])
    start_us: Array = np.clip(np.minimum(joint.start_us, free_us), joint.ready_us, joint.end_us)
    return start_us


def _shared_us(start_us: Array, end_us: Array) -> Array:
    """Gloo runs two collectives at once, and so do NCCL's groups. Each instant is shared out among those running."""
    times_us = np.unique(np.concatenate([start_us, end_us]))
    running = np.searchsorted(np.sort(start_us), times_us, "right") - np.searchsorted(
        np.sort(end_us), times_us, "right"
    )
    so_far_us = np.append(0, np.cumsum(np.diff(times_us) / np.maximum(running[:-1], 1)))
    shared_us: Array = so_far_us[np.searchsorted(times_us, end_us)] - so_far_us[np.searchsorted(times_us, start_us)]
    return shared_us.astype(np.float32)


def _ranks_at_rows(
    matches: list[Match], joint: Joint, division: Division, chosen: Array, segments: Segments
) -> tuple[Array, Array, Compute]:
    """What the ranks did between the start of a row's segment and their arrival at that row.

    Returns how long transfers held the last rank up, how long a usual rank worked, and the table's `compute`.
    A rank's times are counted from its own exit from the segment before. So an error in its clock changes none of them.
    """
    first_rows = chosen[segments.first_row]
    step = division.of_row[first_rows]
    begins_step = np.diff(step, prepend=-1) != 0
    transferring = Intervals.of(joint.ready_us, joint.end_us)
    held_up_us, awaited_us, overlap_us = np.zeros((3, len(chosen)))
    worked_us, input_us, launch_us, until_done_us = np.full((4, len(matches), len(chosen)), np.nan)

    for index, match in enumerate(matches):
        work, own = match.rank.work, match.row[joint.source[chosen]]
        left_us = np.where(begins_step, division.begin_us[index, step], exits_us(match, joint, first_rows - 1))
        from_us = left_us[segments.of_row] - match.offset_us
        until_us = np.maximum(match.rank.collectives.ready_us[own], from_us)
        for readings, clock in ((worked_us, work.own_us), (input_us, work.input_us), (launch_us, work.launch_us)):
            readings[index] = np.where(own >= 0, clock(until_us) - clock(from_us), np.nan)

        is_last = joint.last_rank[chosen] == index
        window_us = (from_us[is_last], until_us[is_last])
        held_up_us[is_last] = _on_the_link_us(work.waiting, transferring, match.offset_us, *window_us)
        awaited_us[is_last] = _on_the_link_us(match.rank.waits.awaited, transferring, match.offset_us, *window_us)
        done_us = np.maximum(match.rank.waits.done_us[own], until_us)
        until_done_us[index] = np.where(own >= 0, work.own_us(done_us) - work.own_us(from_us), np.nan)
        overlap_us[is_last] = (work.own_us(done_us) - work.own_us(until_us))[is_last]

    usual_us = np.minimum(_usual_rank(until_done_us), (segments.end_us - segments.begin_us)[segments.of_row])
    late_input_us = np.zeros(len(chosen))
    ends_step = np.diff(division.of_row[chosen], append=-1) != 0
    late_input_us[ends_step] = _usual_rank(_per_step_us(matches, division, Work.waiting_for_both_us))
    idle_us = (_usual_rank(input_us), _usual_rank(launch_us), late_input_us)
    columns = (overlap_us, awaited_us - held_up_us, usual_us, *idle_us)
    return held_up_us, _usual_rank(worked_us), Compute(*(column.astype(np.float32) for column in columns))


def _per_step_us(matches: list[Match], division: Division, clock: Callable[[Work, Array], Array]) -> Array:
    return division.elapsed_us(matches, clock)[:, division.steps.measured]


def _on_the_link_us(own: Intervals, transferring: Intervals, offset_us: int, from_us: Array, until_us: Array) -> Array:
    """How much of a rank's intervals falls into each window while a transfer runs."""

    def link_clock(times_us: Array) -> Array:
        return transferring.before(times_us + offset_us)

    return Intervals(link_clock(own.begin_us), link_clock(own.end_us)).within(link_clock(from_us), link_clock(until_us))


def _rank_delays(matches: list[Match], division: Division, world: int) -> RankDelays:
    """All ranks' steps are equally long. The late rank is the one that works longest, and so waits least."""
    worked_us = _per_step_us(matches, division, Work.own_us)
    late_us = worked_us - _usual_rank(worked_us)
    index, step = np.nonzero(late_us > 0)
    numbers = np.array([match.rank.number for match in matches])
    return RankDelays(step, numbers[index], np.full(len(step), world), late_us[index, step])

"""Fills the step table from the collectives of a Horovod timeline."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from ....recording.collectives import PROBABLY_WAITS, Collectives
from ....recording.columns import Array, GrowingTable, changes, zeros
from ....recording.delays import RankDelays
from ....recording.grouped import running_sum
from ....recording.intervals import Intervals
from ....recording.last_rank import LastRank
from ....recording.segments import Segments
from ....recording.steps import Steps
from ....recording.table import Cycle, StepTable
from ..decoding.trace import LateTicks, Trace
from .calls import Calls
from .lateness import rank_delays, split_spread
from .process_sets import find_groups, without_waits_in_sets
from .queue_polls import QueuePolls
from .readiness import Readiness, estimate_readiness
from .steps import Division
from .waits import find_waits

# A long run is filled in blocks of about this many rows. That bounds the memory, and compares like steps with like.
_BLOCK_ROWS = 50_000
# Horovod needs no longer than this to get from one collective to the next.
_LONGEST_HANDOVER_US = 1_000
# A run of this many collectives on each stream is long beside the one collective that straddles its end.
_RUN_PER_STREAM = 3
# With fewer ticked negotiations than this, the response cache is on.
_TICKED_SHARE = 0.5


def tabulate(trace: Trace, division: Division, calls: Calls, cycle: Cycle) -> StepTable:
    steps = division.steps[division.steps.measured]
    ticks = trace.late_ticks if _has_ticks(trace, calls) else None
    recorded, (calls, is_early) = calls, without_waits_in_sets(calls)
    groups = find_groups(recorded, is_early, ticks, trace.ranks)
    sizes = np.array([group.size for group in groups])
    rows, last_ranks, delays = GrowingTable(), GrowingTable(), GrowingTable()
    blocks = min(len(calls) // _BLOCK_ROWS + 1, len(steps))
    for first, stop in pairwise(np.linspace(0, len(steps), blocks + 1).astype(np.int32)):
        block = calls[slice(*np.searchsorted(calls.step, [first, stop]))]
        block.step = block.step - first
        block_rows, last_rank, block_delays = _fill(block, steps[first:stop], cycle, ticks, sizes)
        block_rows.step += first
        rows.extend(block_rows)
        last_ranks.extend(last_rank)
        if block_delays is not None:
            block_delays.step += first
            delays.extend(block_delays)
    collectives = rows.finish(Collectives)
    return StepTable(
        steps=steps,
        groups=groups,
        collectives=collectives,
        last_rank=last_ranks.finish(LastRank),
        cycle=cycle,
        rank_delays=None if ticks is None else delays.finish(RankDelays),
        late_input_us=zeros(len(steps)),
    )


def _fill(
    calls: Calls, steps: Steps, cycle: Cycle, ticks: LateTicks | None, sizes: Array
) -> tuple[Collectives, LastRank, RankDelays | None]:
    polls = QueuePolls(calls, cycle.length_us)
    waits = find_waits(calls, steps, polls)
    segments = Segments.cut(waits >= PROBABLY_WAITS, calls.step, calls.end_us, steps)
    readiness = estimate_readiness(calls, segments, polls)
    lateness = split_spread(calls, segments, polls, readiness.spread_us, ticks)

    on_cpu = calls.host_stage_us > 0
    start_us = np.where(calls.queued, np.maximum(calls.data_ready_us, calls.stream_free_us), calls.begin_us)
    handover_us, drain_us = _time_before_start(calls, polls, readiness, start_us)
    rows = Collectives(
        step=calls.step,
        place=calls.places(),
        group=np.searchsorted(sizes, calls.ranks).astype(np.int16),
        operation=calls.operation,
        is_gradient=calls.gradient_tensors > 0,
        tensors=calls.tensors,
        bytes=calls.bytes,
        fp16_bytes=calls.fp16_bytes,
        ranks=calls.ranks,
        waits=waits,
        requested_at_us=calls.requested_us,
        ready_at_us=readiness.ready_at_us,
        noticed_at_us=readiness.noticed_at_us,
        device_wait_us=np.maximum(readiness.noticed_at_us - calls.negotiated_us, 0).astype(np.float32) * calls.queued,
        last_share=np.where(readiness.was_blocked & ~calls.grouped, 1 / calls.tensors, 1).astype(np.float32),
        start_at_us=start_us,
        transfer_end_at_us=calls.transfer_end_us,
        end_at_us=calls.end_us,
        link_us=_link_us(calls),
        drain_us=drain_us,
        inside_us=np.where(on_cpu, calls.transfer_us - calls.host_stage_us, 0),
        local_us=(np.maximum(calls.end_us - start_us - calls.transfer_us, 0) + handover_us).astype(np.float32),
        on_stream=calls.queued,
        on_cpu=on_cpu,
        all_were_ready=on_cpu,
    )
    last_rank = LastRank(
        earliest_ready_at_us=readiness.earliest_at_us,
        latest_ready_at_us=readiness.latest_at_us,
        late_us=lateness.late_us,
        least_late_us=lateness.least_late_us,
        computes_longer=lateness.computes_longer,
        most_late_us=readiness.spread_us,
        held_up_us=lateness.held_up_us,
    )
    delays = None if ticks is None else rank_delays(ticks, segments, polls, lateness.late_us)
    return rows, last_rank, delays


def _link_us(calls: Calls) -> Array:
    """Each collective's own time between the hosts.

    Several GPU streams share one link, and blur each other's spans.
    Then a run of collectives shares the time that it added, by bytes.
    """
    link_us = np.where(calls.host_stage_us > 0, calls.host_stage_us, calls.transfer_us)
    end_us = calls.transfer_end_us
    busy_us = Intervals.of(end_us - link_us.astype(np.int64), end_us)
    streams = round(0.4 + float(link_us.sum(dtype=np.float64)) / max(busy_us.total_us, 1))
    if streams <= 1:
        return link_us
    number_in_step = running_sum(calls.step, np.ones(len(calls), np.int64)) - 1
    run = np.cumsum(number_in_step % (_RUN_PER_STREAM * streams) == 0) - 1
    run_end_us = np.maximum.accumulate(np.maximum.reduceat(end_us, np.flatnonzero(changes(run))))
    run_us = np.diff(busy_us.before(run_end_us), prepend=0)
    weight = calls.bytes + 1.0
    shared_us: Array = (run_us / np.bincount(run, weight))[run] * weight
    return shared_us.astype(np.float32)


def _time_before_start(calls: Calls, polls: QueuePolls, readiness: Readiness, start_us: Array) -> tuple[Array, Array]:
    """Splits the idle time before a collective into Horovod's own handover, and a wait for the transfer before it.

    What is neither stays out of the table. The replay then falls short of the step, and says so.
    """
    previous_end_us = np.append(0, np.maximum.accumulate(calls.end_us)[:-1])
    idle_us = np.maximum(start_us - np.maximum(readiness.noticed_at_us, previous_end_us), 0)
    handover_us = np.minimum(idle_us, _LONGEST_HANDOVER_US)
    until_poll_us = np.where(readiness.was_blocked, np.maximum(readiness.noticed_at_us - previous_end_us, 0), 0)
    drain_us = np.minimum(until_poll_us + idle_us - handover_us, polls.cpu_transfer_before_us(start_us))
    return handover_us, drain_us.astype(np.float32)


def _has_ticks(trace: Trace, calls: Calls) -> bool:
    gradients = calls.collective[calls.gradient_tensors > 0]
    return bool(trace.members.ticked[np.searchsorted(trace.members.collective, gradients)].mean() >= _TICKED_SHARE)

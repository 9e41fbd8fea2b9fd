"""Bounds what transfers may cost although a profile shows them running beside compute."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from ..recording.intervals import Intervals
from ..recording.table import StepTable

# Compute loses up to this share of its speed to a transfer beside it. NCCL's usual 32 channels take 32 of an H100's
# 132 multiprocessors. On a CPU, the library's thread may share one core with the program.
_GPU_SHARE, _CPU_SHARE = 0.25, 0.5


class UnseenCost(Struct, frozen=True):
    """Upper limits, for each step."""

    hidden_ms: float = 0  # only the profiler's slower compute may hide this much of the transfers
    slowing_ms: float = 0  # the transfers may make the compute beside them this much longer

    @property
    def total_ms(self) -> float:
        return self.hidden_ms + self.slowing_ms


def unseen_cost(table: StepTable, profiler_ms: float, core_wait_ms: float | None) -> UnseenCost:
    """`profiler_ms` is the most that the profiler adds to a step. `core_wait_ms` is a rank's wait for a core in it.

    Say that transfers run for 50 ms beside a backward pass of 60 ms, so that the link has 10 ms to spare.
    If the profiler adds 30 ms, that pass may truly take 30 ms. Then 20 ms of the transfers stick out behind it.
    """
    work = table.work
    if work is None:
        return UnseenCost()
    rows, segments = table.own, table.segments()
    transfers = Intervals.of(rows.start_at_us, rows.end_at_us)
    first_us = rows.start_at_us[segments.first_row]
    operations = work.operations
    beside_us = np.minimum(operations.overlap_us, np.maximum(operations.exit_at_us - operations.ready_at_us, 0))
    work_end_us = table.most_of_any_rank(work, operations.ready_at_us + beside_us.astype(np.int64))
    last_ready_us = np.maximum.reduceat(work_end_us[table.own_rows], segments.first_row)
    computed_until_us = np.clip(last_ready_us, first_us, np.maximum(segments.end_us, first_us))
    beside_ms = table.per_step_ms(transfers.within(first_us, computed_until_us))
    spare_ms = table.per_step_ms(computed_until_us - first_us) - beside_ms

    hidden_ms = min(max(profiler_ms - spare_ms, 0), beside_ms)
    on_gpu = bool(rows.on_stream.any())
    slowing_ms = (_GPU_SHARE if on_gpu else _CPU_SHARE) * (beside_ms - hidden_ms)
    if core_wait_ms is not None and not on_gpu:
        slowing_ms = min(slowing_ms, core_wait_ms)
    return UnseenCost(hidden_ms, slowing_ms)

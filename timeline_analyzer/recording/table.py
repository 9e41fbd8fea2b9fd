"""The step table: what every source of recordings fills, and all that the replay reads.

The program computes and hands collectives over, and at some points it waits for all of them.
The stretch from one such point to the next is a segment. A plain training step is one segment.
A step with a blocking alltoall before its forward pass has two:

    program    |.|   waits   |.. forward ..|.. backward ..|  waits  |
    link         [ alltoall  ]               [g1]  [ g2 ] [   g3    ]
               |  segment 0  |              segment 1               |
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from .collectives import PROBABLY_WAITS, Collectives
from .columns import Array, Columns
from .segments import Segments
from .steps import Steps

# Horovod's default since 0.21.
DEFAULT_CYCLE_US = 1_000
# A busy host delays a poll of the queue, but up to this many cycles after one poll, no other has come between.
LATEST_POLL_CYCLES = 1.5


@dataclass
class Compute(Columns):
    """For each row, what the program did around it. Only a profiler shows this."""

    overlap_us: Array  # the last rank to arrive computed on for this long while the collective ran
    hidden_us: Array  # the transfers that cause `exit_us` also ran for this long behind compute
    usual_us: Array  # from the start of its segment to its end, a usual rank worked for this long
    input_us: Array  # before its arrival, a usual rank had waited this long for its input
    launch_us: Array  # and its GPU had waited this long for the CPU to launch a kernel
    late_input_us: (
        Array  # at a step's last row: in the step, its GPU waited this long for input and collectives at once
    )


@dataclass
class RankDelays(Columns):
    """How late a rank was in a step. Only the cells above zero are listed."""

    step: Array
    rank: Array  # counted within its group
    group: Array  # the number of ranks in that group: fewer than the job has, for a process set
    late_us: Array


@dataclass(frozen=True)
class Cycle:
    """The library looks for ready tensors only this often."""

    length_us: float
    source: Literal["marks", "setting", "period", "default", "none"]  # "none": the library starts work at once
    longest_possible_us: float | None = None  # where the default is only assumed, and nothing shows a short cycle


@dataclass
class StepTable:
    steps: Steps  # the measured ones
    rows: Collectives
    cycle: Cycle
    rank_delays: RankDelays | None  # None where the source does not name the ranks
    compute: Compute | None = None
    library_polls: bool = True  # while a CPU collective runs, the library keeps a core busy
    gathers_weights: bool = False  # as under FSDP: an allgather's output keeps its size when ranks are added
    lacks_ranks: bool = False  # the source has a file for each rank, and some are missing

    @property
    def mean_ms(self) -> float:
        return self.per_step_ms(self.steps.length_us)

    @property
    def median_ms(self) -> float:
        return float(np.median(self.steps.length_us)) / 1e3

    def per_step_ms(self, times_us: Array) -> float:
        return float(times_us.sum(dtype=np.float64)) / len(self.steps) / 1e3

    def of_steps(self, chosen: Array) -> StepTable:
        """The table of some of its steps. `chosen` has a flag for each."""
        index = np.cumsum(chosen, dtype=np.int32) - 1
        kept = chosen[self.rows.step]
        rows, delays = self.rows[kept], self.rank_delays
        rows.step = index[rows.step]
        if delays is not None and len(delays):
            delays = delays[chosen[delays.step]]
            delays.step = index[delays.step]
        compute = self.compute[kept] if self.compute else None
        return replace(self, steps=self.steps[chosen], rows=rows, rank_delays=delays, compute=compute)

    def segments(self, least_wait: int = PROBABLY_WAITS) -> Segments:
        return Segments.cut(self.rows.waits >= least_wait, self.rows.step, self.rows.end_at_us, self.steps)

    def exposed_us(self) -> Array:
        """For each row, its transfer time after the last tensor of its segment was ready."""
        rows, segments = self.rows, self.segments()
        all_ready_at_us = np.maximum.reduceat(rows.ready_at_us, segments.first_row)[segments.of_row]
        exposed: Array = np.clip(rows.transfer_end_at_us - all_ready_at_us, 0, rows.link_us + rows.inside_us)
        return exposed

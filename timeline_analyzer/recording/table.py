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

from .columns import Array, Columns
from .operations import bus_factor
from .steps import Steps

# Whether the program waits for a collective, and for all before it, before it goes on.
GOES_ON, PROBABLY_GOES_ON, PROBABLY_WAITS, WAITS = range(4)
# Up to this size, a collective's time is latency on any link that is worth training on.
SMALL_BYTES = 64 << 10
# Horovod's default since 0.21.
DEFAULT_CYCLE_US = 1_000
# A busy host delays a poll of the queue, but up to this many cycles after one poll, no other has come between.
LATEST_POLL_CYCLES = 1.5


@dataclass
class Rows(Columns):
    """A row for each collective of the measured steps, in the order in which they ran.

    A name that ends in `_at_us` is a time on the recording's clock. Any other `_us` is a duration.
    """

    step: Array  # an index into the table's steps
    place: Array  # equal for collectives at the same place in different steps
    operation: Array
    is_gradient: Array
    tensors: Array
    bytes: Array  # of one rank's output; 0 where the source does not say
    fp16_bytes: Array  # the same, were its gradients compressed to fp16
    ranks: Array  # how many take part; 0 where that is not known
    waits: Array  # from GOES_ON to WAITS

    requested_at_us: Array  # the first rank asked for its first tensor
    ready_at_us: Array  # the last rank had its last tensor: the best estimate
    earliest_ready_at_us: Array  # the interval that holds that moment, where it was hidden
    latest_ready_at_us: Array
    noticed_at_us: Array  # the library saw that it was ready
    device_wait_us: Array  # just before that, it waited this long for the recording rank's device
    last_share: Array  # the share of its bytes that must wait for its last tensor; the rest could go ahead

    spread_us: Array  # how much later the last rank was ready than the first
    late_us: Array  # of the spread, the part for which a late rank is to blame: the best estimate
    least_late_us: Array  # the part that is proved to be so
    exit_us: Array  # how much later it was ready because earlier transfers of its segment held a rank up

    start_at_us: Array  # its own work began
    transfer_end_at_us: Array
    end_at_us: Array
    link_us: Array  # its own time between the hosts; where streams overlap, each instant counts once
    drain_us: Array  # before it could start, other ranks were still in the transfer before it
    inside_us: Array  # its stages between the GPUs of one host, in a hierarchical collective
    local_us: Array  # copies, and the library's other work
    on_stream: Array  # it ran on a GPU stream
    on_cpu: Array  # its stage between the hosts ran on a CPU
    all_were_ready: Array  # `link_us` began when every rank had its data, so it holds no wait for a peer

    @property
    def is_hierarchical(self) -> Array:
        both: Array = self.on_stream & self.on_cpu
        return both

    def bus_bytes(self, hosts: int | None = None) -> Array:
        """The bytes that each rank sends. With `hosts`, a hierarchical collective counts as one among the hosts."""
        members = np.maximum(self.ranks, 2)
        if hosts:
            members = np.where(self.is_hierarchical, max(hosts, 2), members)
        sent: Array = self.bytes * bus_factor(self.operation, members)
        return sent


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
    rows: Rows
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


@dataclass(frozen=True)
class Segments:
    """The rows, cut after each point of waiting."""

    first_row: Array
    last_row: Array
    of_row: Array
    step: Array
    begin_us: Array  # the wait before it ended
    end_us: Array

    @classmethod
    def cut(cls, waits: Array, step: Array, end_at_us: Array, steps: Steps) -> Segments:
        """`waits`, `step` and `end_at_us` have a value for each row. The last row of every step must wait."""
        last_row = np.flatnonzero(waits)
        first_row = np.append(0, last_row[:-1] + 1)
        of_row = np.cumsum(waits, dtype=np.int32) - waits
        own_step = step[first_row]
        step_begin_us, step_end_us = steps.begin_us[own_step], steps.end_us[own_step]
        end_us = np.clip(np.maximum.accumulate(end_at_us)[last_row], step_begin_us, step_end_us)
        begin_us = np.maximum(np.append(0, end_us[:-1]), step_begin_us)
        return cls(first_row, last_row, of_row, own_step, begin_us, end_us)

    @property
    def place(self) -> Array:
        """Each segment's number, counted back from the end of its step."""
        number: Array = np.searchsorted(self.step, self.step, "right") - 1 - np.arange(len(self.step))
        return number

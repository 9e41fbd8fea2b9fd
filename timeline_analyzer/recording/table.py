"""The step table: all ranks' operations in the measured steps. Every source fills it, and the replay reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from .collectives import PROBABLY_WAITS, Collectives, Group
from .columns import Array, Columns
from .graph import Graph
from .operations import LAST_RANK, Operations
from .segments import Segments
from .steps import Steps

# Horovod's default since 0.21.
DEFAULT_CYCLE_US = 1_000
# A busy host delays a poll of the queue, but up to this many cycles after one poll, no other has come between.
LATEST_POLL_CYCLES = 1.5
# From this length, a cycle hides much of what the program does.
LONG_CYCLE_US = 10_000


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

    @property
    def longest_wait_us(self) -> float:
        """Of a tensor that every rank has. Under a long cycle, one rank can poll up to a cycle before the others."""
        return (LATEST_POLL_CYCLES + (self.length_us >= LONG_CYCLE_US)) * self.length_us


@dataclass
class StepTable:
    steps: Steps  # the measured ones
    groups: Sequence[Group]
    collectives: Collectives  # of all ranks
    operations: Operations
    cycle: Cycle
    rank_delays: RankDelays | None  # None where the source does not name the ranks
    late_input_us: Array  # for each step: a usual rank's GPU waited this long for input and collectives at once
    library_polls: bool = True  # while a CPU collective runs, the library keeps a core busy
    gathers_weights: bool = False  # as under FSDP: an allgather's output keeps its size when ranks are added
    lacks_ranks: bool = False  # the source has a file for each rank, and some are missing

    @property
    def shows_work(self) -> bool:
        """Whether it has each rank's own work, and not only the times at which ranks were ready."""
        return bool(self.operations.rank[0] != LAST_RANK)

    @cached_property
    def own_rows(self) -> Array | slice:
        """The collectives that the first rank takes part in."""
        count = int(np.count_nonzero(self.operations.rank == self.operations.rank[0]))
        return slice(None) if count == len(self.collectives) else self.operations.collective[:count]

    @cached_property
    def own(self) -> Collectives:
        """The first rank's collectives. A figure for each step, such as its bytes, is of these."""
        return self.collectives[self.own_rows]

    @property
    def mean_ms(self) -> float:
        return self.per_step_ms(self.steps.length_us)

    @property
    def median_ms(self) -> float:
        return float(np.median(self.steps.length_us)) / 1e3

    def per_step_ms(self, times_us: Array) -> float:
        return float(times_us.sum(dtype=np.float64)) / len(self.steps) / 1e3

    def at_operations(self, values: Array) -> Array:
        """From a value for each collective, one for each operation."""
        is_one_rank = self.operations.rank[0] == self.operations.rank[-1]
        chosen: Array = values if is_one_rank else values[self.operations.collective]
        return chosen

    def most_of_any_rank(self, values: Array) -> Array:
        """From a value for each operation, the largest for each collective."""
        if self.operations.rank[0] == self.operations.rank[-1]:
            return values
        most = np.full(len(self.collectives), values.min())
        np.maximum.at(most, self.operations.collective, values)
        return most

    def of_steps(self, chosen: Array) -> StepTable:
        """The table of some of its steps. `chosen` has a flag for each."""
        index = np.cumsum(chosen, dtype=np.int32) - 1
        kept = chosen[self.collectives.step]
        collectives, operations = self.collectives[kept], self.operations[kept[self.operations.collective]]
        collectives.step = index[collectives.step]
        operations.collective = (np.cumsum(kept, dtype=np.int32) - 1)[operations.collective]
        delays = self.rank_delays
        if delays is not None and len(delays):
            delays = delays[chosen[delays.step]]
            delays.step = index[delays.step]
        return replace(
            self,
            steps=self.steps[chosen],
            collectives=collectives,
            operations=operations,
            rank_delays=delays,
            late_input_us=self.late_input_us[chosen],
        )

    def graph(self, least_wait: int = PROBABLY_WAITS) -> Graph:
        return Graph(self.collectives, self.steps, self.operations.collective, self.operations.rank, least_wait)

    def segments(self) -> Segments:
        """Of the first rank's collectives."""
        return Segments.cut(self.own.waits >= PROBABLY_WAITS, self.own.step, self.own.end_at_us, self.steps)

    def exposed_us(self) -> Array:
        """For each of the first rank's collectives, its transfer after the last tensor of its segment was ready."""
        own, segments = self.own, self.segments()
        all_ready_at_us = np.maximum.reduceat(own.ready_at_us, segments.first_row)[segments.of_row]
        exposed: Array = np.clip(own.transfer_end_at_us - all_ready_at_us, 0, own.link_us + own.inside_us)
        return exposed

"""The step table: all ranks' operations in the measured steps. Every source fills it, and the replay reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from .collectives import PROBABLY_WAITS, Collectives, Group
from .columns import Array
from .delays import RankDelays
from .grouped import group_max
from .last_rank import LastRank
from .roles import DATA, PIPELINE, TENSOR
from .segments import Segments
from .steps import Steps
from .work import Pipeline, Work

# Horovod's default since 0.21.
DEFAULT_CYCLE_US = 1_000
# A busy host delays a poll of the queue, but up to this many cycles after one poll, no other has come between.
LATEST_POLL_CYCLES = 1.5
# From this length, a cycle hides much of what the program does.
LONG_CYCLE_US = 10_000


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
    cycle: Cycle
    rank_delays: RankDelays | None  # None where the source does not name the ranks
    late_input_us: Array  # for each step: a usual rank's GPU waited this long for input and collectives at once
    gathers_weights: bool = False  # as under FSDP: an allgather's output keeps its size when ranks are added
    lacks_ranks: bool = False  # the source has a file for each rank, and some are missing

    # A source gives the ranks' own time in one of these.
    work: Work | None = None
    last_rank: LastRank | None = None

    @property
    def shows_work(self) -> bool:
        """Whether it has each rank's own work, and not only the times at which ranks were ready."""
        return self.work is not None

    @property
    def pipeline(self) -> Pipeline | None:
        return self.work.pipeline if self.work else None

    @property
    def is_pipeline(self) -> bool:
        return self.pipeline is not None

    @property
    def is_hybrid(self) -> bool:
        """Whether it shows the ranks of several groups, or of one that reduces no gradients."""
        is_one_group = len({group.ranks for group in self.groups}) == 1
        return self.shows_work and not (is_one_group and self.collectives.is_gradient.any())

    @cached_property
    def own_rows(self) -> Array | slice:
        """The collectives that the first rank takes part in."""
        work = self.work
        return np.unique(work.operations.collective[work.owner == 0]) if work else slice(None)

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

    def most_of_any_rank(self, work: Work, values: Array) -> Array:
        """From a value for each operation, the largest for each collective."""
        return group_max(work.operations.collective, values, len(self.collectives), values.min())

    @cached_property
    def ends_a_step(self) -> Array:
        """For each collective, whether it is the last of a step on one of its ranks."""
        if work := self.work:
            return self.most_of_any_rank(work, np.diff(work.operations.cell, append=-1) != 0)
        is_last: Array = np.diff(self.collectives.step, append=-1) != 0
        return is_last

    @cached_property
    def is_repeated(self) -> Array:
        """For each collective, whether a later pass reduces the same gradients again, before any update."""
        work = self.work
        return (
            self.most_of_any_rank(work, work.operations.is_repeated) if work else np.zeros(len(self.collectives), bool)
        )

    @property
    def replicas(self) -> int:
        """How many copies of the model share the batch. 0 if no group shows that."""
        return max((group.size for group in self.groups if group.role == DATA), default=0)

    @cached_property
    def grows_with_hosts(self) -> Array:
        """For each collective, whether more hosts give it more ranks. They add replicas, so only data groups grow.

        A group of all ranks holds the new ones too, unless it shares out layers.
        One rank's view does not show a group's role, so there all of them grow.
        """
        if not self.shows_work:
            return np.ones(len(self.collectives), bool)
        world = max(max(group.size, max(group.ranks, default=0) + 1) for group in self.groups)
        grows = [
            group.role == DATA
            or (group.size == world and group.role not in (TENSOR, PIPELINE) and not group.is_one_way)
            for group in self.groups
        ]
        return np.array(grows)[self.collectives.group]

    def of_steps(self, chosen: Array) -> StepTable:
        """The table of some of its steps. `chosen` has a flag for each."""
        index = np.cumsum(chosen, dtype=np.int32) - 1
        kept = chosen[self.collectives.step]
        collectives = self.collectives[kept]
        collectives.step = index[collectives.step]
        new_row = np.cumsum(kept, dtype=np.int32) - 1
        delays = self.rank_delays
        if delays is not None and len(delays):
            delays = delays[chosen[delays.step]]
            delays.step = index[delays.step]
        return replace(
            self,
            steps=self.steps[chosen],
            collectives=collectives,
            work=self.work and self.work.of_steps(chosen, new_row),
            last_rank=self.last_rank and self.last_rank[kept],
            rank_delays=delays,
            late_input_us=self.late_input_us[chosen],
        )

    def segments(self) -> Segments:
        """Of the first rank's collectives."""
        return Segments.cut(self.own.waits >= PROBABLY_WAITS, self.own.step, self.own.end_at_us, self.steps)

    @property
    def transfers_ms(self) -> float:
        """In a step, a rank's transfers take this long. It is the mean over the ranks."""
        rows, work = self.collectives, self.work
        if work:
            return self.per_step_ms(rows.link_us[work.operations.collective]) / len(work.ranks)
        return self.per_step_ms(rows.link_us + rows.inside_us)

    @property
    def exposed_ms(self) -> float:
        """In a step, a rank stands still for this long while its transfers run. It is the mean over the ranks."""
        work = self.work
        return self.per_step_ms(work.transfer_wait_us.mean(axis=0) if work else self.exposed_us())

    def exposed_us(self) -> Array:
        """For each collective, the part of its transfer for which a rank stands still, on average over its ranks.

        In one rank's view, that is the part after the last tensor of its segment was ready.
        """
        if work := self.work:
            row = work.operations.collective
            mean_us: Array = np.bincount(row, work.operations.exposed_us) / np.bincount(row)
            return mean_us
        own, segments = self.own, self.segments()
        all_ready_at_us = np.maximum.reduceat(own.ready_at_us, segments.first_row)[segments.of_row]
        exposed: Array = np.clip(own.transfer_end_at_us - all_ready_at_us, 0, own.link_us + own.inside_us)
        return exposed

"""Each rank's own work, and its part in each collective. A source with a trace for each rank fills this.

A rank's step is cut into pieces at its calls. Waits are no part of any piece:

    rank      |## piece 0 ##|## piece 1 ##      waits      # piece 1 #|## piece 2 ##|
    calls                   A             needs A                     B
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .columns import Array, Columns
from .delays import RankDelays
from .intervals import Intervals

# Whether a rank needed a result. DOUBTFUL: it stood idle until then, but maybe for another reason.
# INDEPENDENT: it waited, but not for the last rank, so its wait stays as it was measured.
NOT_NEEDED, NEEDED, DOUBTFUL, INDEPENDENT = range(4)


@dataclass
class Operations(Columns):
    """A row for each rank in each collective: by rank, by step, and then in the order in which it was ready."""

    collective: Array  # an index into the table's collectives
    cell: Array  # its rank and its step, as an index into a table that has a row for each rank
    kind: Array  # equal for calls that do the same in different ranks' programs

    ready_at_us: Array
    exit_at_us: Array  # its part of the transfer had ended
    need: Array
    needed_at_us: Array  # it went on with the result
    overlap_us: Array  # its own work from being ready until then
    exposed_us: Array  # it stood still for this long while the transfer ran

    filling_us: Array  # of a bucket: its first gradient was there this much earlier
    largest_share: Array  # of a bucket's bytes, those of its largest gradient
    is_repeated: Array  # a later pass reduces the same gradients again, before any update


@dataclass
class Pieces(Columns):
    """For each rank and step, a row before each of its operations, and one after the last."""

    own_us: Array
    # Parts of that:
    input_us: Array  # its device waited for a batch
    launch_us: Array  # its GPU waited for the CPU to launch a kernel
    optimizer_us: Array


@dataclass(frozen=True)
class Pipeline:
    stage: Array  # of each rank, counted from 0
    is_complete: bool  # otherwise some ranks have no trace, and `stage` only tells the others apart
    microbatches: int  # in a step; 0 where that is not known

    @property
    def stages(self) -> int:
        return int(self.stage.max()) + 1

    @property
    def more_microbatches(self) -> int:
        """A number that is worth trying. From four for each stage, the bubble is under a fifth of the step."""
        return max(2 * self.microbatches, 4 * self.stages)


@dataclass
class Work:
    ranks: Array  # their numbers in the job
    pipeline: Pipeline | None
    operations: Operations
    pieces: Pieces
    waiting: Sequence[Intervals]  # for each rank, when it stood still for a collective

    # These have a row for each rank, and a column for each step.
    begin_at_us: Array
    end_at_us: Array
    compute_us: Array  # its own work in the forward and the backward pass
    transfer_wait_us: Array  # it stood still while one of its transfers ran
    input_elements: Array  # that went into its layers; 0 where the source does not say
    input_shape: Array  # of the input to its first layer, as text

    @property
    def stage(self) -> Array:
        """Ranks of one stage run the same program, so they can be compared. Without a pipeline, all ranks do."""
        return self.pipeline.stage if self.pipeline else np.zeros(len(self.ranks), np.int64)

    @cached_property
    def cell_of_piece(self) -> Array:
        cells = self.begin_at_us.size
        return np.repeat(np.arange(cells), np.bincount(self.operations.cell, minlength=cells) + 1)

    @property
    def owner(self) -> Array:
        """For each operation, an index into the ranks."""
        owner: Array = self.operations.cell // self.begin_at_us.shape[1]
        return owner

    @cached_property
    def own_us(self) -> Array:
        """Each rank's own work in each step."""
        return self.per_cell(self.pieces.own_us)

    def per_cell(self, of_pieces: Array) -> Array:
        return np.bincount(self.cell_of_piece, of_pieces).reshape(self.begin_at_us.shape)

    def from_stage_mean(self, values: Array, counts: Array | None = None) -> Array:
        """How far each rank's value in each step lies from the mean of those ranks of its stage that count."""
        counts = np.ones(len(self.ranks), bool) if counts is None else counts
        total = np.zeros((self.stage.max() + 1, values.shape[1]))
        np.add.at(total, self.stage[counts], values[counts])
        distance: Array = values - (total / np.maximum(np.bincount(self.stage, counts), 1)[:, None])[self.stage]
        return distance

    def above_stage_median(self, values: Array) -> Array:
        """The same against the median rank, and at least 0. Of two ranks, the median is the one with less."""
        excess = np.zeros(values.shape)
        for members in (self.stage == stage for stage in np.unique(self.stage)):
            excess[members] = np.maximum(values[members] - np.quantile(values[members], 0.5, axis=0, method="lower"), 0)
        return excess

    @cached_property
    def excess_us(self) -> Array:
        """How much longer each rank worked in each step than its stage's median rank."""
        return self.above_stage_median(self.own_us)

    def delays(self, world: int) -> RankDelays:
        owner, step = np.nonzero(self.excess_us)
        late_us = self.excess_us[owner, step]
        return RankDelays(step, self.ranks[owner], np.full(len(step), world), late_us, np.zeros_like(late_us))

    def of_steps(self, chosen: Array, new_row: Array) -> Work:
        """`chosen` has a flag for each step. `new_row` gives each collective's index among those that are kept."""
        is_kept = np.tile(chosen, len(self.ranks))
        operations = self.operations[is_kept[self.operations.cell]]
        operations.collective = new_row[operations.collective]
        operations.cell = (np.cumsum(is_kept, dtype=np.int32) - 1)[operations.cell]
        return replace(
            self,
            operations=operations,
            pieces=self.pieces[is_kept[self.cell_of_piece]],
            **{name: getattr(self, name)[:, chosen] for name in _BY_STEP},
        )


_BY_STEP = ("begin_at_us", "end_at_us", "compute_us", "transfer_wait_us", "input_elements", "input_shape")

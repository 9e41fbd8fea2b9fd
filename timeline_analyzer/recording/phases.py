"""Each rank's time in each phase, for all steps of a job. The light recorder measures it, with no profiler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.stacks import Frame
from .columns import Array, Columns

# A rank's own work. "between" is the time from one step's end to the next forward pass, outside any DataLoader.
WORK = ("loader", "between", "forward", "backward", "optimizer", "gc", "checkpoint", "evaluation")
LOADER, BETWEEN, FORWARD, BACKWARD, OPTIMIZER, GC, CHECKPOINT, EVALUATION = range(len(WORK))
INPUT, PASSES, PAUSES = [LOADER, BETWEEN], [FORWARD, BACKWARD], [CHECKPOINT, EVALUATION]
EVENTS = (GC, CHECKPOINT, EVALUATION)


@dataclass
class PhaseRows(Columns):
    """A row is one step. In a long job, it can be the sum of many."""

    number: Array  # of its last step, from 0
    count: Array
    is_plain: Array  # it is past the warm-up, and the profiler was off on all ranks
    work_s: Array  # for each row, rank and entry of WORK
    wait_s: Array  # for each row and rank
    events: Array  # for each row and entry of EVENTS: full collections on all ranks, and steps that have such a pause

    @property
    def length_s(self) -> Array:
        """Of the whole row. Ranks end a step at slightly different times, so it is their mean."""
        length: Array = (self.work_s.sum(axis=2, dtype=float) + self.wait_s).mean(axis=1)
        return length

    def per_step_ms(self, seconds: Array) -> float:
        return 1e3 * float(seconds.sum(dtype=float)) / max(int(self.count.sum()), 1)


@dataclass(frozen=True, kw_only=True)
class PhaseRecord:
    rows: PhaseRows
    ranks: Array  # in the order of the rows' columns
    world: int
    on_gpu: bool = False  # the times are then those of the GPUs' streams
    shows_forward: bool = True  # otherwise "between" counts as forward
    shows_backward: bool = True
    shows_all_waits: bool = False  # the job is plain DDP, whose waits the recorder knows
    has_sends: bool = False  # then the ranks may have different work, as a pipeline's stages do
    places: Mapping[int, Frame] = field(default_factory=dict)  # where checkpoints and evaluations begin
    wait_shares: Mapping[int, Mapping[str, float]] = field(default_factory=dict)  # of each rank's waits, by group

    @property
    def lacks_ranks(self) -> bool:
        return len(self.ranks) < self.world

    def of_rows(self, chosen: Array) -> PhaseRecord:
        return replace(self, rows=self.rows[chosen])

    def between(self, first: int, stop: float) -> PhaseRecord:
        """With each row that holds one of these steps."""
        rows = self.rows
        return self.of_rows((rows.number >= first) & (rows.number - rows.count + 1 < stop))

    def of_steps(self, numbers: Array) -> PhaseRecord:
        return self.of_rows(np.isin(self.rows.number, numbers))

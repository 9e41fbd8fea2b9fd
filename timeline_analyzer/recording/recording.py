"""What is kept of a recording, whatever its source."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ..core.transport import Carrier
from .profile import Profile
from .steps import Steps
from .table import StepTable


@dataclass(frozen=True)
class Activity:
    count: int
    total_ms: float
    busy_ms: float


@dataclass(frozen=True)
class Damage:
    kind: Literal["unreadable", "wrong-time", "lost-begin", "lost-end", "restart"]
    at_us: int
    records: int = 1  # an estimate, for an unreadable block
    byte: int | None = None


@dataclass(frozen=True)
class OpenNegotiation:
    tensor: str
    begin_us: int
    ready_ranks: frozenset[int]  # empty when the response cache hides them


@dataclass(frozen=True)
class TensorCost:
    name: str
    bytes_per_step: float
    transfer_ms_per_step: float  # its share, by bytes, of the collectives that it travelled in


@dataclass
class Recording:
    begin_us: int
    end_us: int
    ranks: int | None  # as the recording itself shows them
    carrier: Carrier | None  # the library that takes most gradient bytes between hosts
    collectives: int
    last_collective_end_us: int | None
    activities: dict[str, Activity]
    steps: Steps  # all that were found
    table: StepTable | None  # None if no step could be measured
    cut_off: bool
    costliest_tensors: list[TensorCost] = field(default_factory=list)
    sparse_gradient: str | None = None  # the name of the largest gradient that is gathered as values and indices
    has_cycle_marks: bool = False
    open_spans: int = 0
    open_negotiations: list[OpenNegotiation] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    profile: Profile | None = None  # only of profiler traces
    epoch_us: int | None = None  # the time of day at which its clock was 0
    dropped_bytes: int = 0  # by `run --max-timeline`
    first_unknown_step: int | None = None  # bytes were lost before it, with steps that nobody counted
    is_window: bool = False  # it holds only a few of the job's steps; the others were at most timed
    job_bytes: float | None = None  # the gradients of the whole job, where `steps` holds only some of its steps

    def kept_ranges(self) -> list[tuple[int, int]]:
        """The first step of each stretch that is there in detail, and the one after its last."""
        numbers = self.steps.number[self.steps.measured | self.steps.interrupted]
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
        return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]

    def between(self, first: int, stop: float) -> Recording:
        """With only these steps."""
        table, numbers = self.table, self.steps.number
        if table:
            chosen = (table.steps.number >= first) & (table.steps.number < stop)
            table = table.of_steps(chosen) if chosen.any() else None
        job_bytes = self.job_bytes or float(self.steps.bytes.sum())
        return replace(self, steps=self.steps[(numbers >= first) & (numbers < stop)], table=table, job_bytes=job_bytes)

    @property
    def damaged_records(self) -> int:
        skipped = self.profile.skipped_events if self.profile else 0
        return skipped + sum(place.records for place in self.damage if place.kind in ("unreadable", "wrong-time"))

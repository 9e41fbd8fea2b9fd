"""A Horovod timeline once it has been read: its collectives and totals, but no events."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....recording.columns import Array, Columns
from ....recording.intervals import Intervals
from ....recording.recording import Activity, Damage, OpenNegotiation
from .collectives import Collectives
from .events import Gap


@dataclass
class Members(Columns):
    """Which tensor travelled in which collective, in the collectives' order."""

    tensor: Array
    collective: Array
    bytes: Array
    end_kind: Array  # tells the type of its elements
    ticked: Array


@dataclass
class LateTicks(Columns):
    """Ranks that reported a tensor after half of the ranks had. One tensor stands for each collective."""

    rank: Array  # counted within the tensor's process set
    group: Array  # how many ranks reported the tensor
    half_ready_us: Array
    rank_0_ready_us: Array
    late_us: Array

    @cached_property
    def rank_0_requests_us(self) -> Array:
        """When rank 0 reported these tensors, in order."""
        return np.sort(self.rank_0_ready_us)

    @cached_property
    def rank_0_ticks_us(self) -> Array:
        """When rank 0 itself reported late, in order."""
        is_own = self.rank == 0
        return np.sort(self.half_ready_us[is_own] + self.late_us[is_own].astype(np.int64))


@dataclass
class Barriers(Columns):
    """Horovod writes a barrier's negotiation, but no operation."""

    requested_us: Array
    negotiated_us: Array


@dataclass
class Spans(Columns):
    tensor: Array
    name: Array
    begin_us: Array
    end_us: Array


@dataclass
class Trace:
    begin_us: int
    end_us: int
    epoch_us: int | None
    ranks: int | None  # by the ticks
    tensor_names: dict[int, str]
    span_names: list[str]
    activities: dict[str, Activity]
    phases: dict[str, Intervals]  # when each phase was active; they overlap
    collectives: Collectives
    members: Members
    late_ticks: LateTicks
    tensor_ranks: Array  # by tensor: the most ticks that one of its negotiations had, or 0
    barriers: Barriers
    marked_cycle_us: float | None
    open_spans: int
    open_negotiations: list[OpenNegotiation]
    damage: list[Damage]
    gaps: list[tuple[int, Gap]]  # each with the time of the last event before it
    cut_off: bool
    spans: Spans | None  # only on request

    @property
    def breaks_us(self) -> list[int]:
        """The times after which records are missing."""
        return sorted([*(place.at_us for place in self.damage), *(at_us for at_us, _ in self.gaps)])

    def tensor_name(self, tensor: int) -> str:
        return self.tensor_names.get(tensor, f"tensor {tensor}")

"""All ranks' calls in one table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ....recording.collective_kinds import ALLGATHER, ALLREDUCE, BARRIER, REDUCESCATTER, SENDRECV
from ....recording.columns import Array
from ..rank.collectives import NO_GROUP, Collectives
from ..rank.gradients import Gradients
from ..rank.groups import ProcessGroup
from .numbering import Numbered

# None of these can end on any rank before all have arrived. An alltoall's and a broadcast's ends can be far apart.
_SYNCHRONISING = (ALLREDUCE, ALLGATHER, REDUCESCATTER, BARRIER)


@dataclass
class Calls(Gradients, Collectives):
    """A row for each rank's part in a collective: by rank, by step, and then in the order of their arrival.

    Times are on each rank's own clock, and `group` is an index into the job's groups.
    """

    owner: Array  # an index into the job's traces
    step: Array  # an index into the reference's marks
    level: Array  # from GOES_ON to WAITS
    is_drained: Array

    @property
    def is_transfer(self) -> Array:
        """A send or a receive."""
        is_transfer: Array = self.operation == SENDRECV
        return is_transfer

    @property
    def awaits_all(self) -> Array:
        """It cannot end before its last rank has arrived."""
        awaits_all: Array = np.isin(self.operation, _SYNCHRONISING) | (self.is_transfer & ~self.is_send)
        return awaits_all

    def of_each(self, owners: int) -> list[slice]:
        """Each trace's rows."""
        edges = np.searchsorted(self.owner, np.arange(owners + 1)).tolist()
        return list(map(slice, edges[:-1], edges[1:]))


class GroupIndex:
    """Gives each group of the job one number."""

    def __init__(self) -> None:
        self.groups: list[ProcessGroup] = []
        self._numbers: dict[ProcessGroup, int] = {}

    def number(self, group: ProcessGroup) -> int:
        if group not in self._numbers:
            self._numbers[group] = len(self.groups)
            self.groups.append(group)
        return self._numbers[group]


def list_calls(traces: Sequence[Numbered], index: GroupIndex) -> Calls:
    parts = []
    for owner, trace in enumerate(traces):
        rank, shared = trace.rank, np.flatnonzero(trace.step >= 0)
        common_step = np.full(len(rank.marks) + 1, -1, np.int32)
        common_step[trace.step[shared]] = shared
        group = np.array([*map(index.number, rank.groups), NO_GROUP], np.int32)[rank.collectives.group]
        calls = Calls(
            **(vars(rank.collectives) | {"group": group}),
            **vars(rank.gradients),
            owner=np.full(len(group), owner, np.int32),
            step=common_step[rank.step],
            level=rank.waits.level,
            is_drained=rank.waits.is_drained,
        )
        order = np.argsort(calls.step, kind="stable")
        parts.append(calls[order[calls.step[order] >= 0]])
    return Calls.join(parts)

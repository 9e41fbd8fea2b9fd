"""All exports of one job to a Recording. Only together do they show how large a communicator is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.context import JobContext
from ...core.units import counted
from ...recording.collective_kinds import ALLGATHER
from ...recording.recording import Recording
from ...recording.table import StepTable
from ...streams import Progress
from ..reader import PathLike
from ..traces.files import reduce_files
from ..traces.joining import join_ranks
from ..traces.rank.reduction import Rank
from .devices import read_devices
from .steps import StepsBy

_HOW_TO_MARK = 'To mark steps, put an NVTX range such as "step 12" around each.'
_REMARKS = {
    StepsBy.PERIOD: "No step is marked, so each turn of the kernels that repeat counts as one. "
    f"In a short capture, that may be one layer. {_HOW_TO_MARK}",
    StepsBy.WHOLE_CAPTURE: f"No step is marked or repeats, so the whole capture counts as one. {_HOW_TO_MARK}",
}


def read_exports(paths: Sequence[PathLike], context: JobContext, progress: Progress | None) -> Recording:
    captured, remarks = reduce_files(read_devices, paths, progress)
    ranks = [entry.rank for entry in captured]
    remarks += [remark for steps_by, remark in _REMARKS.items() if any(steps_by is one.steps_by for one in captured)]
    _drop_doubtful_numbers(ranks)
    world = max(rank.world or 0 for rank in ranks) or context.ranks
    for rank in ranks:
        rank.world = world
    devices = len(set(map(_place, ranks)))
    _size_the_groups(ranks, devices, world or devices)
    if world:
        return join_ranks(ranks, remarks, context)
    remark = f"The files show {counted(devices, 'device')}, but not whether the job has more. Give --ranks."
    recording = join_ranks(ranks, [*remarks, remark], context)
    return replace(recording, ranks=None, table=recording.table and _with_unseen_ranks(recording.table))


def _with_unseen_ranks(table: StepTable) -> StepTable:
    """Any transfer may then hold a wait for one of them, and any group may reach other hosts."""
    collectives = replace(table.collectives, all_were_ready=np.zeros(len(table.collectives), bool))
    groups = [replace(group, hosts=()) for group in table.groups]
    return replace(table, collectives=collectives, groups=groups, lacks_ranks=True)


def _place(rank: Rank) -> tuple[object, ...]:
    return rank.figures.host, rank.figures.device, rank.number


def _drop_doubtful_numbers(ranks: list[Rank]) -> None:
    """The largest communicator in a capture may be only a part of the job. Then two devices have one rank in it."""
    if any(rank.number is None for rank in ranks) or len(set(map(_place, ranks))) > len({r.number for r in ranks}):
        for rank in ranks:
            rank.number = rank.world = None


def _size_the_groups(ranks: list[Rank], devices: int, world: int) -> None:
    """A communicator that was made before the capture has the devices that use it."""
    users: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    for rank in ranks:
        for group in rank.groups:
            users[group.name].add(_place(rank))
    counts = {name: len(own) if len(own) < devices else world for name, own in users.items()}
    for rank in ranks:
        rank.groups = [replace(group, size=group.size or counts[group.name]) for group in rank.groups]
        collectives = rank.collectives
        size = np.array([*(group.size for group in rank.groups), world])[collectives.group]
        is_a_part = (collectives.operation == ALLGATHER) & (collectives.ranks == 0)
        collectives.bytes = np.where(is_a_part, collectives.bytes * size, collectives.bytes)
        collectives.ranks = size.astype(np.int32)

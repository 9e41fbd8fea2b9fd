"""The figures of a job's groups: who is in each, what it carries, and how long its ranks wait for that."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..recording.collectives import Group
from ..recording.roles import PIPELINE, ROLES
from ..recording.table import StepTable


@dataclass(frozen=True)
class GroupFigures:
    ranks: list[int]  # empty where the recording does not show them
    size: int | None
    role: str
    hosts: list[str]
    collectives_per_step: float
    bytes_per_step: int | None  # None where the recording lacks most sizes
    exposed_ms: float  # in a step, each of its ranks stands still for this long while its transfers run


def group_figures(table: StepTable, world: int | None) -> list[GroupFigures]:
    """All sends along one pipeline count as one group."""
    rows, steps, count = table.collectives, len(table.steps), len(table.groups)
    calls, sizes = np.bincount(rows.group, minlength=count), np.bincount(rows.group, rows.whole_bytes, count)
    unsized = np.bincount(rows.group, rows.bytes == 0, count)
    exposed_us = np.bincount(rows.group, table.exposed_us(), count)
    figures = []
    for indexes in _joined_along_pipelines(table):
        parts = [table.groups[index] for index in indexes]
        ranks = sorted({rank for part in parts for rank in part.ranks})
        size = len(ranks) if len(parts) > 1 else parts[0].size or (world if len(table.groups) == 1 else None)
        # A rank of a pipeline takes part in only some of its sends.
        members = np.array([part.size for part in parts]) / size if len(parts) > 1 and size else 1
        is_sized = 2 * unsized[indexes].sum() < calls[indexes].sum()
        figures.append(
            GroupFigures(
                ranks=ranks or (list(range(world)) if world and size == world else []),
                size=size,
                role=ROLES[parts[0].role],
                hosts=list(dict.fromkeys(host for part in parts for host in part.hosts)),
                collectives_per_step=float(calls[indexes].sum()) / steps,
                bytes_per_step=round(float(sizes[indexes].sum()) / steps) if is_sized else None,
                exposed_ms=table.per_step_ms(exposed_us[indexes] * members),
            )
        )
    figures = [entry for entry in figures if entry.collectives_per_step]
    return sorted(figures, key=lambda entry: ((ROLES.index(entry.role) - 1) % len(ROLES), entry.ranks))


def _joined_along_pipelines(table: StepTable) -> list[list[int]]:
    leader: dict[int, int] = {}

    def root(rank: int) -> int:
        while leader.setdefault(rank, rank) != rank:
            rank = leader[rank]
        return rank

    def is_a_link(group: Group) -> bool:
        return group.is_one_way and group.role == PIPELINE

    for group in filter(is_a_link, table.groups):
        first, last = sorted((root(group.ranks[0]), root(group.ranks[-1])))
        leader[last] = first
    joined: dict[tuple[bool, int], list[int]] = defaultdict(list)
    for index, group in enumerate(table.groups):
        joined[is_a_link(group), root(group.ranks[0]) if is_a_link(group) else index].append(index)
    return list(joined.values())

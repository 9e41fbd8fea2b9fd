"""Lays the ranks out in a grid by their groups, so that a picture shows a slow stage, host or replica as a shape."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...recording.columns import Array
from ...recording.grouped import number_rows, places_within
from ...recording.roles import TENSOR
from ...recording.table import StepTable
from ...recording.work import Work

# A row of more ranks than this is folded, so that each cell stays visible.
_WIDEST_ROW = 64


@dataclass(frozen=True)
class Mesh:
    row: Array  # for each rank
    column: Array
    row_title: str
    row_labels: list[str]  # empty for a folded row's further lines
    column_title: str


def lay_out(table: StepTable, work: Work, host_of_rank: dict[int, str]) -> Mesh:
    """A row is a pipeline's stage, or else a tensor group, or else a host."""
    tensor_group = {rank: group.ranks[0] for group in table.groups if group.role == TENSOR for rank in group.ranks}
    leaders = np.array([tensor_group.get(rank, -1) for rank in work.ranks.tolist()])
    hosts = [host_of_rank.get(rank, "") for rank in work.ranks.tolist()]
    column_title = "ranks, in their order"
    if work.pipeline:
        line, title, labels = work.stage, "stage", [str(stage) for stage in range(work.pipeline.stages)]
        labels = labels if work.pipeline.is_complete else ["?"] * len(labels)
        column_title = "replicas, each with its tensor group" if tensor_group else "replicas"
    elif len(set(leaders.tolist())) > 1:
        line, title, labels = number_rows(leaders), "tensor group", [f"of rank {rank}" for rank in np.unique(leaders)]
    else:
        place_of = {host: place for place, host in enumerate(dict.fromkeys(hosts))}
        line, title, labels = np.array([place_of[host] for host in hosts]), "host" if all(hosts) else "", list(place_of)
    place = places_within(line, number_rows(leaders, work.ranks))

    width = int(place.max()) + 1
    if len(labels) > _WIDEST_ROW and not work.pipeline:  # many short rows stand side by side
        across = max(round(math.sqrt(len(labels) / width)), 1)
        row, column = line // across, line % across * (width + 1) + place
        return Mesh(row, column, f"first {title}", labels[::across], f"{across} of them side by side")
    folds = -(-width // _WIDEST_ROW)
    folded = [text for label in labels for text in [label, *[""] * (folds - 1)]]
    return Mesh(line * folds + place // _WIDEST_ROW, place % _WIDEST_ROW, title, folded, column_title)

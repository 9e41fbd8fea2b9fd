"""The words for a slow link in a job with several groups."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ....core.units import counted, format_bytes, format_gbit_s, format_names, format_ranks
from ....recording.collective_kinds import OPERATIONS
from ....recording.roles import DATA, EXPERT, PIPELINE, ROLES, TENSOR
from ....recording.table import StepTable
from ...evidence import Evidence
from ...link_place import LinkPlace

_CARGO = {DATA: "gradients", PIPELINE: "activations", TENSOR: "activations", EXPERT: "tokens"}


def placed_summary(verdict: str, place: LinkPlace, table: StepTable) -> str:
    first, kind = place.groups[0], f"{ROLES[place.role]} " if place.role in _CARGO else ""
    whom = f"the {kind}group of {format_ranks(first.ranks)}"
    if first.is_one_way:
        whom = f"the sends from rank {first.ranks[0]} to rank {first.ranks[-1]}"
    if len(place.groups) > 1:
        whom += f", and {counted(len(place.groups) - 1, 'more such link' if first.is_one_way else 'more such group')}"
    where = f", on {format_names(place.hosts)}" if place.hosts else ""
    if not place.gbit_s:
        return f"{verdict} for {whom}{where}."
    operations = table.collectives.operation[table.collectives.group == table.groups.index(first)]
    cargo = _CARGO.get(place.role) or f"{OPERATIONS[np.bincount(operations).argmax()].lower()} calls"
    if place.role == DATA and table.gathers_weights:
        cargo = "weights and gradients"
    figures = f"{format_bytes(place.bytes_per_step)} of {cargo} travel there at {format_gbit_s(place.gbit_s)}"
    return f"{verdict} for {whom}{where}. {table.in_each_step.capitalize()}, {figures}."


def against_siblings(place: LinkPlace | None) -> Iterator[str]:
    if place and place.siblings_gbit_s:
        yield f"the other groups of that kind reach {format_gbit_s(place.siblings_gbit_s)}"


def ranks_of(place: LinkPlace | None, evidence: Evidence) -> list[int]:
    """Empty unless their link is slower than that of other ranks."""
    if place is None or not place.siblings_gbit_s:
        return []
    ranks = {rank for group in place.groups for rank in group.ranks}
    return sorted(rank for rank in ranks if not place.hosts or evidence.host_of_rank.get(rank) in place.hosts)

"""Which devices run a collective together. HLO has three ways to write that, and four ways to number the devices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...recording.columns import Array
from ..traces.rank.groups import MOST_RANKS

# These have the field use_global_device_ids. Without it, they span all partitions of the replicas that they list.
_SPANNING = ("all-reduce", "all-gather", "reduce-scatter")


def device_groups(instruction: Any, opcode: str, devices: Array) -> list[list[int]]:
    """`devices` has a row for each replica, and a column for each partition. A permutation gives pairs."""
    listed = [[pair.source, pair.target] for pair in instruction.pairs] or _listed(instruction)
    if instruction.channel <= 0:
        return [column[group].tolist() for column in devices.T for group in listed or [slice(None)]]
    if instruction.uses_global_ids:
        return [devices.ravel()[group].tolist() for group in listed or [slice(None)]]
    if opcode in _SPANNING:
        return [devices[group].ravel().tolist() for group in listed or [slice(None)]]
    return [row[group].tolist() for row in devices for group in listed or [slice(None)]]


def _listed(instruction: Any) -> list[Any]:
    """Empty for one group of all."""
    if groups := instruction.old_groups or instruction.listed_groups.groups:
        return [list(group.numbers) for group in groups]
    for iota in (instruction.iota_groups, instruction.listed_groups.iota_groups):
        if iota.count:
            return list(_iota(iota.shape, iota.order).reshape(iota.count, iota.size))
    return _along_axes(instruction.mesh_groups) if instruction.mesh_groups.axes else []


def _iota(shape: Sequence[int], order: Sequence[int]) -> Array:
    if not 0 < math.prod(shape) <= MOST_RANKS:
        raise ValueError("the number of devices is out of range")
    return np.arange(math.prod(shape)).reshape(tuple(shape)).transpose(tuple(order) or None).ravel()


def _along_axes(groups: Any) -> list[Any]:
    """A group's devices differ only along the named axes of the mesh, or along parts of those axes."""
    mesh = groups.mesh
    sizes = [axis.size for axis in mesh.axes]
    numbers = (
        np.array(mesh.numbers) if mesh.numbers else _iota(mesh.iota.shape or [math.prod(sizes)], mesh.iota.order or [0])
    )
    place = np.arange(len(numbers))
    first_of_its_group = place.copy()
    for named in groups.axes:
        before, size = (named.part.before, named.part.size) if named.part.size else (1, sizes[named.axis])
        stride = math.prod(sizes[named.axis :]) // (before * size)
        first_of_its_group -= place // stride % size * stride
    return list(numbers[np.argsort(first_of_its_group, kind="stable")].reshape(len(np.unique(first_of_its_group)), -1))

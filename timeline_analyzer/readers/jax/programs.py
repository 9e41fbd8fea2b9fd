"""What a compiled program's HLO says of its operations: their phases, and the sizes and groups of its collectives."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...recording.collective_kinds import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, REDUCESCATTER, SENDRECV
from ...recording.columns import Array
from ..traces.rank.phases import BACKWARD, FORWARD
from .groups import device_groups
from .schema import parse

# By opcode. Without HLO, an operation's name tells: it is that of its opcode, or of JAX's primitive.
_OPERATIONS = {
    "all-reduce|psum|pmax|pmin": ALLREDUCE,
    "all.gather": ALLGATHER,
    "reduce.scatter": REDUCESCATTER,
    "(?:ragged.)?all.to.all": ALLTOALL,
    "collective-permute|ppermute": SENDRECV,
    "collective-broadcast": BROADCAST,
}
# These only hold other operations, which have their own spans.
_HOLDER = re.compile(r"(?:while|call|cond|conditional)(?:\.\d+)*$")
# XLA's PrimitiveType. Any other one is taken to have one byte.
_ELEMENT_BYTES = {3: 2, 4: 4, 5: 8, 7: 2, 8: 4, 9: 8, 10: 2, 11: 4, 12: 8, 15: 8, 16: 2, 18: 16}
_WHOLE_NUMBERS = range(1, 10)
_MOST_BYTES = 1 << 48


@dataclass(frozen=True)
class Collective:
    operation: int
    bytes: int = 0  # of one device's output
    element_bytes: int = 0
    is_floating: bool = True
    is_combined: bool = False  # it carries several arrays, and its phase is that of only one of them
    groups: list[list[int]] = field(default_factory=list)  # of device ids; empty where they are not known


@dataclass(frozen=True)
class Operation:
    """One operation of a program."""

    phase: int | None = None  # None outside the function that is differentiated
    collective: Collective | None = None
    holds_others: bool = False


class Program:
    def __init__(self, hlo: bytes) -> None:
        """`hlo` is empty for a program that the profile does not hold."""
        module = parse("Hlo", hlo).module
        self._computations = {computation.id: computation for computation in module.computations}
        self._instructions = {one.name: one for part in module.computations for one in part.instructions}
        self.devices: Array = np.array([list(partition.numbers) for partition in module.assignment.partitions], int).T

    def operation(self, name: str) -> Operation:
        instruction = self._instructions.get(name)
        if instruction is None:
            kind = operation_named(name)
            return Operation(None, None if kind is None else Collective(kind), bool(_HOLDER.match(name)))
        if instruction.opcode == "async-start":
            inner = [one for called in instruction.calls for one in self._computations[called].instructions]
            instruction = next((one for one in inner if operation_named(one.opcode) is not None), instruction)
        scope = instruction.metadata.op_name
        phase = BACKWARD if b"transpose(" in scope else FORWARD if b"jvp(" in scope else None
        return Operation(phase, self._collective(instruction), bool(_HOLDER.match(instruction.opcode)))

    def _collective(self, instruction: Any) -> Collective | None:
        operation = operation_named(instruction.opcode)
        if operation is None:
            return None
        opcode, shape = instruction.opcode.removesuffix("-start"), instruction.shape
        if opcode != instruction.opcode and operation != ALLREDUCE:
            shape = shape.parts[1]  # the first part repeats the input
        arrays = list(_arrays(shape))
        sizes = [math.prod(array.dimensions) * _ELEMENT_BYTES.get(array.element_type, 1) for array in arrays]
        largest = arrays[sizes.index(max(sizes))]
        return Collective(
            operation=operation,
            bytes=min(max(sum(sizes), 0), _MOST_BYTES),
            element_bytes=_ELEMENT_BYTES.get(largest.element_type, 1),
            is_floating=largest.element_type not in _WHOLE_NUMBERS,
            is_combined=len(arrays) > 1,
            groups=device_groups(instruction, opcode, self.devices) if self.devices.size else [],
        )


def operation_named(name: str) -> int | None:
    """None for an operation that computes, or that only waits for a collective which has begun."""
    forms = ((rf"(?:{pattern})(?:-start|_invariant)?(?:\.\d+)*$", kind) for pattern, kind in _OPERATIONS.items())
    return next((kind for form, kind in forms if re.match(form, name)), None)


def _arrays(shape: Any) -> Iterator[Any]:
    if not shape.parts:
        yield shape
    for part in shape.parts:
        yield from _arrays(part)

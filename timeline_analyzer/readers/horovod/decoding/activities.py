"""What Horovod's span names mean. A name that is not known here is an activity of no phase."""

from __future__ import annotations

import numpy as np

from ....core.errors import InputError
from ....core.transport import Carrier
from ....recording.collective_kinds import OPERATIONS
from ....recording.columns import Array

# What a span is for. From NCCL on they are transfers, by library.
NEGOTIATION, OPERATION, OTHER, SET_UP, WAIT, QUEUE, COPY, NCCL, MPI, GLOO, CCL = range(11)
CARRIERS: dict[int, Carrier] = {NCCL: "nccl", MPI: "mpi", GLOO: "gloo", CCL: "ccl"}

_BY_PREFIX = {
    "NEGOTIATE": NEGOTIATION,
    "INIT": SET_UP,
    "WAIT": WAIT,
    "QUEUE": QUEUE,
    "MEMCPY": COPY,
    "NCCL": NCCL,
    "MPI": MPI,
    "GLOO": GLOO,
    "CCL": CCL,
    "MLSL": CCL,
}
# Horovod has about fifty.
_MOST_NAMES = 4096


def purpose_of(name: str) -> int:
    return OPERATION if name in OPERATIONS else _BY_PREFIX.get(name.partition("_")[0], OTHER)


def phase_of(name: str) -> str | None:
    """The queue is no phase of one span: its wait includes the unlabelled gap before QUEUE."""
    purpose = purpose_of(name)
    return (
        "transfer"
        if purpose >= NCCL
        else {COPY: "copy", WAIT: "waiting_for_data", NEGOTIATION: "negotiation"}.get(purpose)
    )


class SpanNames:
    """Numbers the names of a whole file. An operation's number is its place in OPERATIONS."""

    def __init__(self) -> None:
        self._numbers = {name: number for number, name in enumerate(OPERATIONS)}
        self.purpose: Array = np.full(len(OPERATIONS), OPERATION, np.uint8)

    @property
    def names(self) -> list[str]:
        return list(self._numbers)

    def number(self, names: list[str]) -> Array:
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in names]
        if len(self._numbers) > _MOST_NAMES:
            raise InputError(f"more than {_MOST_NAMES} different span names: this is another tool's trace")
        if len(self._numbers) > len(self.purpose):
            self.purpose = np.array([purpose_of(name) for name in self._numbers], np.uint8)
        return np.array(numbers, np.int64)

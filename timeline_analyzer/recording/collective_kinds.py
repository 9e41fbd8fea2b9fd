"""The kinds of collective, and how much each one sends."""

from __future__ import annotations

import numpy as np

from .columns import Array

OPERATIONS = (
    "ALLREDUCE", "ADASUM", "ALLGATHER", "REDUCESCATTER", "BROADCAST", "ALLTOALL", "ERROR", "JOIN", "BARRIER", "SENDRECV"
)  # fmt: skip
ALLREDUCE, ADASUM, ALLGATHER, REDUCESCATTER, BROADCAST, ALLTOALL, ERROR, JOIN, BARRIER, SENDRECV = range(
    len(OPERATIONS)
)


def bus_factor(operation: Array, ranks: Array) -> Array:
    """The bytes that each rank sends for one byte of its output. These are the factors of nccl-tests."""
    others = ranks - 1.0
    is_sent_once = (operation == BROADCAST) | (operation == SENDRECV)
    return np.select(
        [(operation == ALLGATHER) | (operation == ALLTOALL), operation == REDUCESCATTER, is_sent_once],
        [others / ranks, others, 1.0],
        default=2 * others / ranks,
    )

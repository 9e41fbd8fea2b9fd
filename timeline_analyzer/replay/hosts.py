"""How each collective grows when hosts are added. Every host keeps its ranks, and every rank its batch."""

from __future__ import annotations

import numpy as np

from ..recording.collective_kinds import ALLGATHER, ALLREDUCE, ALLTOALL, BROADCAST, SENDRECV
from ..recording.columns import Array
from ..recording.table import StepTable
from .scenario import Scenario

# The top of the range lets the link lose a third of its rate to the added hosts. That is an allowance, not a model.
_CROWDING = 1.5
# MPI sends a large message only when its receiver has answered, and over TCP that answer queues behind the receiver's
# own data. The two directions then take turns. Two ranks begin their one exchange together, and mostly escape that.
# So from two ranks to more, transfers take up to twice as long as their bytes need. The usual factor is measured.
_TAKING_TURNS, _ALWAYS_TAKING_TURNS = 1.25, 2


def growth(table: StepTable, hosts: int, scenario: Scenario, at_worst: bool) -> tuple[Array, Array]:
    """For each row, the factors on the bytes that a host sends, and on the latency.

    From 2 ranks to 4, an allreduce sends 3/4 in place of 1/2 of twice its size: a factor of 1.5.
    A tree takes 2 rounds in place of 1, and at worst a ring takes 3.
    An allgather sends 3 ranks' tensors in place of 1, unless they are shards of the same weights.
    """
    rows, new_hosts = table.collectives, scenario.hosts or hosts
    # A host's ranks act as one in a hierarchical collective, and only what leaves the host counts in an alltoall.
    by_hosts = (rows.is_hierarchical | (rows.operation == ALLTOALL)) & (hosts > 1)
    members = np.where(by_hosts, hosts, np.maximum(rows.ranks, 2)).astype(np.float64)
    new_members = np.where(table.grows_with_hosts, np.maximum(members * new_hosts / hosts, 1), members)
    others_factor = (new_members - 1) / (members - 1)
    bytes_factor = np.select(
        [(rows.operation == ALLGATHER) & (not table.gathers_weights), np.isin(rows.operation, (BROADCAST, SENDRECV))],
        [others_factor, 1.0],
        default=others_factor * members / new_members,
    )
    crowding = np.where(new_members > members, _CROWDING if at_worst else 1, 1)
    bytes_factor = bytes_factor * crowding
    if scenario.is_mpi_over_tcp:
        turns = _ALWAYS_TAKING_TURNS if at_worst else _TAKING_TURNS
        loss = np.where((members == 2) & (new_members > 2), turns, crowding)
        has_own_host = members == hosts
        exchanged, handed = _sent_by_halves(members, has_own_host)
        new_exchanged, new_handed = _sent_by_halves(new_members, has_own_host)
        by_halves = (new_exchanged * loss + new_handed * crowding) / (exchanged + handed)
        bytes_factor = np.where(rows.on_cpu & (rows.operation == ALLREDUCE), by_halves, bytes_factor)
    if at_worst:
        return bytes_factor, others_factor
    tree_factor = np.log2(new_members) / np.log2(members)
    return bytes_factor, np.where(rows.operation == ALLTOALL, others_factor, tree_factor)


def _sent_by_halves(members: Array, has_own_host: Array) -> tuple[Array, Array]:
    """For one byte of an MPI allreduce, the bytes that ranks exchange, and those that they only hand over.

    MPI halves the ranks again and again (Rabenseifner's algorithm). Ranks beyond a power of two first hand their
    tensor to a neighbour, and get the result back at the end. A neighbour on the same host needs no link.
    """
    halving = np.where(has_own_host, 2 ** np.floor(np.log2(members)), members)
    return 2 * (halving - 1) / halving, 2 * (members > halving)

"""How each collective grows when hosts are added. Every host keeps its ranks, and every rank its batch."""

from __future__ import annotations

import numpy as np

from ..recording.collective_kinds import ALLGATHER, ALLTOALL, BROADCAST, SENDRECV
from ..recording.columns import Array
from ..recording.table import StepTable

# The top of the range lets the link lose a third of its rate to the added hosts. That is an allowance, not a model.
_CROWDING = 1.5


def growth(table: StepTable, hosts: int, new_hosts: int, at_worst: bool) -> tuple[Array, Array]:
    """For each row, the factors on the bytes that a host sends, and on the latency.

    From 2 ranks to 4, an allreduce sends 3/4 in place of 1/2 of twice its size: a factor of 1.5.
    A tree takes 2 rounds in place of 1, and at worst a ring takes 3.
    An allgather sends 3 ranks' tensors in place of 1, unless they are shards of the same weights.
    """
    rows = table.collectives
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
    if at_worst:
        return bytes_factor * np.where(new_members > members, _CROWDING, 1), others_factor
    tree_factor = np.log2(new_members) / np.log2(members)
    return bytes_factor, np.where(rows.operation == ALLTOALL, others_factor, tree_factor)

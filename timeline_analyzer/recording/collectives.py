"""The collectives of the measured steps, and the groups of ranks that run them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .collective_kinds import REDUCESCATTER, bus_factor
from .columns import Array, Columns
from .roles import UNKNOWN

# Whether the program waits for a collective, and for all before it, before it goes on.
GOES_ON, PROBABLY_GOES_ON, PROBABLY_WAITS, WAITS = range(4)
# Up to this size, a collective's time is latency on any link that is worth training on.
SMALL_BYTES = 64 << 10


@dataclass(frozen=True)
class Group:
    """The ranks that run a collective together."""

    name: str  # empty where the source does not say
    size: int  # 0 where that is not known
    ranks: tuple[int, ...] = ()  # as far as they are known
    role: int = UNKNOWN
    hosts: tuple[str, ...] = ()  # empty unless every rank's host is known
    is_one_way: bool = False  # it holds the sends from its first rank to its second


def queue_of_groups(groups: Sequence[Group]) -> Array:
    """Equal for groups whose collectives run in turn, because they are one process group in several roles."""
    numbers: dict[object, int] = {}
    keys = [(group.name, group.ranks, group.is_one_way) for group in groups]
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


@dataclass
class Collectives(Columns):
    """A row for each collective of the measured steps, in the order in which they ran.

    A name that ends in `_at_us` is a time on the recording's clock. Any other `_us` is a duration.
    """

    step: Array  # an index into the table's steps
    place: Array  # equal for collectives at the same place in different steps
    group: Array  # an index into the table's groups
    operation: Array
    is_gradient: Array
    tensors: Array
    bytes: Array  # of one rank's output; 0 where the source does not say
    fp16_bytes: Array  # the same, were its gradients compressed to fp16
    ranks: Array  # how many take part; 0 where that is not known
    waits: Array  # from GOES_ON to WAITS

    requested_at_us: Array  # the first rank asked for its first tensor
    ready_at_us: Array  # the last rank had its last tensor: the best estimate
    noticed_at_us: Array  # the library saw that it was ready
    device_wait_us: Array  # just before that, it waited this long for the recording rank's device
    last_share: Array  # the share of its bytes that must wait for its last tensor; the rest could go ahead

    start_at_us: Array  # its own work began
    transfer_end_at_us: Array
    end_at_us: Array
    link_us: Array  # its own time between the hosts; where streams overlap, each instant counts once
    drain_us: Array  # before it could start, other ranks were still in the transfer before it
    inside_us: Array  # its stages between the GPUs of one host, in a hierarchical collective
    local_us: Array  # copies, and the library's other work
    on_stream: Array  # it ran on a GPU stream
    on_cpu: Array  # its stage between the hosts ran on a CPU
    all_were_ready: Array  # `link_us` began when every rank had its data, so it holds no wait for a peer

    @property
    def is_hierarchical(self) -> Array:
        both: Array = self.on_stream & self.on_cpu
        return both

    @property
    def whole_bytes(self) -> Array:
        """Of the whole tensor. A reduce-scatter gives each rank only a part of it."""
        whole: Array = self.bytes * np.where(self.operation == REDUCESCATTER, np.maximum(self.ranks, 1), 1)
        return whole

    def bus_bytes(self, hosts: int | None = None) -> Array:
        """The bytes that each rank sends. With `hosts`, a hierarchical collective counts as one among the hosts."""
        members = np.maximum(self.ranks, 2)
        if hosts:
            members = np.where(self.is_hierarchical, max(hosts, 2), members)
        sent: Array = self.bytes * bus_factor(self.operation, members)
        return sent

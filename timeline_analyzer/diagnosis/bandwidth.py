"""How fast the gradients travel, overall and by message size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..recording.collectives import Collectives
from ..recording.columns import Array

# The top of each class's practical range, in Gbit/s.
_LINK_CLASSES = (
    (0.1, "100 Mbit Ethernet or less"),
    (1.0, "1 Gbit Ethernet or less"),
    (10.0, "10 Gbit Ethernet, or TCP on a faster fabric"),
    (30.0, "25 Gbit Ethernet, or TCP on a faster fabric"),
    (float("inf"), "RDMA, NVLink or shared memory"),
)
_SIZE_CLASS_FACTOR = 4


@dataclass(frozen=True)
class SizeClass:
    from_bytes: int
    to_bytes: int
    collectives: int
    bus_gbit_s: float


@dataclass(frozen=True)
class Bandwidth:
    bus_gbit_s: float
    link_gbit_s: float  # of the stage that crosses hosts: the same, but in hierarchical allreduce
    link_class: str
    by_size: list[SizeClass]


def link_class(gbit_s: float) -> str:
    return next(name for top, name in _LINK_CLASSES if gbit_s <= top)


def is_hierarchical(rows: Collectives) -> bool:
    """Whether most gradient bytes are first reduced inside each host."""
    gradient_bytes = rows.bytes * rows.is_gradient
    return bool(gradient_bytes[rows.is_hierarchical].sum() > gradient_bytes.sum() / 2)


def measure_bandwidth(rows: Collectives, hosts: int | None) -> Bandwidth | None:
    """`hosts` matters only to hierarchical allreduce. None if the number of ranks is unknown, or 1."""
    chosen = rows.is_gradient & (rows.ranks > 1) & (rows.bytes > 0)
    bits = rows.bus_bytes()[chosen] * 8
    link_us = rows.link_us[chosen].astype(np.float64)
    transfer_us = link_us + rows.inside_us[chosen]
    if not link_us.any():
        return None
    bus_gbit_s = link_gbit_s = float(bits.sum() / transfer_us.sum()) / 1e3
    if is_hierarchical(rows):
        # A host's ranks each send their share at once, so together they make one allreduce among the hosts.
        link_gbit_s = float(rows.bus_bytes(hosts or 2)[chosen].sum() * 8 / link_us.sum()) / 1e3
    return Bandwidth(bus_gbit_s, link_gbit_s, link_class(link_gbit_s), _by_size(rows.bytes[chosen], bits, transfer_us))


def _by_size(size: Array, bits: Array, transfer_us: Array) -> list[SizeClass]:
    size_class = (np.log2(size) // np.log2(_SIZE_CLASS_FACTOR)).astype(np.int64)
    counts = np.bincount(size_class)
    class_bits, class_us = np.bincount(size_class, bits), np.bincount(size_class, transfer_us)
    return [
        SizeClass(
            from_bytes=_SIZE_CLASS_FACTOR**number,
            to_bytes=_SIZE_CLASS_FACTOR ** (number + 1),
            collectives=int(counts[number]),
            bus_gbit_s=float(class_bits[number] / class_us[number] / 1e3),
        )
        for number in np.flatnonzero(class_us).tolist()
    ]

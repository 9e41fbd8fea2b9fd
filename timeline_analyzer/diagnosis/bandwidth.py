"""How fast the gradients travel, overall and by message size."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..timeline.intervals import Intervals
from .timing import Timing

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


def is_hierarchical(timing: Timing) -> bool:
    gradients = timing.gradients
    return bool(gradients.bytes[gradients.queued & (gradients.host_stage_us > 0)].sum() > gradients.bytes.sum() / 2)


def measure_bandwidth(timing: Timing, hosts: int) -> Bandwidth | None:
    """`hosts` matters only to hierarchical allreduce, and is 2 or more."""
    gradients, ranks = timing.gradients, timing.context.ranks
    if not ranks or ranks == 1 or not gradients.bytes.any():
        return None
    spans = Intervals.of(gradients.transfer_end_us - gradients.transfer_us.astype(np.int64), gradients.transfer_end_us)
    if not spans.total_us:
        return None
    bits = gradients.bus_bytes(ranks) * 8
    bus = link = float(bits.sum()) / spans.total_us / 1e3
    if is_hierarchical(timing):
        # A host's ranks each send their share at once, so together they make one allreduce among the hosts.
        link = float(gradients.bus_bytes(hosts).sum()) * 8 / float(gradients.link_us.sum(dtype=np.float64)) / 1e3

    size_class = (np.log2(np.maximum(gradients.bytes, 1)) // np.log2(_SIZE_CLASS_FACTOR)).astype(np.int64)
    counts, class_bits, class_us = (
        np.bincount(size_class, weights) for weights in (None, bits, timing.own_transfer_us)
    )
    by_size = [
        SizeClass(
            _SIZE_CLASS_FACTOR**n,
            _SIZE_CLASS_FACTOR ** (n + 1),
            int(counts[n]),
            float(class_bits[n] / class_us[n] / 1e3),
        )
        for n in np.flatnonzero(class_us).tolist()
    ]
    return Bandwidth(bus, link, next(name for top, name in _LINK_CLASSES if link <= top), by_size)

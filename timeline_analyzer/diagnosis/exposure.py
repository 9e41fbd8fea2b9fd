"""Why transfers outlast the backward pass: the link, a slow peer, sporadic stalls, or the cost of each call."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..timeline.columns import Array
from .bandwidth import is_hierarchical
from .timing import Timing

# On a slow link a collective's duration follows its size; behind a slow peer it does not.
_LINK_CORRELATION, _PEER_CORRELATION = 0.9, 0.6
# Sizes that spread by less than this share of their mean cannot show that.
_SIZE_SPREAD = 0.25
# A link that moved this share of the bytes this many times faster than its mean rate is not the limit.
_FAST_SHARE, _FAST_FACTOR = 0.2, 4
# A run of this many collectives on each stream is long beside the one collective that straddles its end.
_RUN_PER_STREAM = 3
# Sporadic: the median step loses less than this share of the mean loss.
_SPORADIC_SHARE = 1 / 3
# Fewer collectives a step than this are not worth fusing further.
_MANY_COLLECTIVES = 16
# Up to this size a collective's time is latency on any link that is worth training on.
_SMALL_BYTES = 64 << 10


@dataclass(frozen=True)
class Exposure:
    cause: Literal["link", "peer", "sporadic"] | None  # None: the timeline cannot tell the link from a peer
    lost_us: Array  # in each step, without the overhead
    overhead_us: Array  # in each step, what one fused collective would have saved
    correlation: float | None


def judge_exposure(timing: Timing, bus_bytes: Array) -> Exposure:
    lost = timing.exposed_us.astype(np.float64)
    overhead = _overhead_us(timing)
    typical = float(np.median(lost))
    if typical < _SPORADIC_SHARE * lost.mean():
        return Exposure("sporadic", np.maximum(lost - typical, 0), overhead, None)
    if overhead.sum() < lost.sum() / 2 and timing.gradients.queued.any():
        overhead = np.zeros(len(timing))  # on a stream, a small collective's time may be a peer's lateness
    lost = np.maximum(lost - overhead, 0)
    gradients = timing.gradients
    if is_hierarchical(timing):
        in_mpi = gradients.host_stage_us.sum(dtype=np.float64) > gradients.transfer_us.sum(dtype=np.float64) / 2
        if not in_mpi:
            return Exposure("peer", lost, overhead, None)
    elif not gradients.queued.any():
        return Exposure("link", lost, overhead, None)  # every rank has its data before a CPU collective starts

    usual = (timing.exposed_us <= 1.5 * typical)[timing.step_of]
    size, time = _sizes_and_times(timing, bus_bytes, usual)
    if size.std() < _SIZE_SPREAD * size.mean() or not time.std() or not size.any():
        return Exposure(None, lost, overhead, None)
    correlation = float(np.corrcoef(size, time)[0, 1])
    fast = size * time.sum() > _FAST_FACTOR * time * size.sum()
    if correlation > _LINK_CORRELATION and size[fast].sum() < _FAST_SHARE * size.sum():
        return Exposure("link", lost, overhead, correlation)
    return Exposure("peer" if correlation < _PEER_CORRELATION else None, lost, overhead, correlation)


def _sizes_and_times(timing: Timing, bus_bytes: Array, chosen: Array) -> tuple[Array, Array]:
    """Of single collectives; or, where several streams share the link and blur those, of runs of them."""
    service = timing.service_us
    streams = int(np.ceil(timing.gradients.link_us.sum(dtype=np.float64) / max(service.sum(), 1) - 0.1))
    if streams <= 1:
        return bus_bytes[chosen], service[chosen]
    step = timing.step_of[chosen]
    place = np.arange(len(step)) - np.searchsorted(step, step)
    starts = np.flatnonzero(place % (_RUN_PER_STREAM * streams) == 0)
    return np.add.reduceat(bus_bytes[chosen], starts), np.add.reduceat(service[chosen], starts)


def _overhead_us(timing: Timing) -> Array:
    """The smallest collectives show the cost of a call; every exposed call but one could be spared."""
    exposed_us = timing.exposed_by_collective_us
    exposed = exposed_us > 0
    sizes = timing.gradients.bytes[exposed]
    if len(sizes) < _MANY_COLLECTIVES * len(timing):
        return np.zeros(len(timing))
    small = sizes <= min(float(np.quantile(sizes, 0.25)), _SMALL_BYTES)
    if not small.any():
        return np.zeros(len(timing))
    # A mean, since calls jitter upwards; capped, since a few inherit the backlog of a large one before them.
    small_us = exposed_us[exposed][small]
    call_us = float(np.minimum(small_us, 3 * np.median(small_us)).mean())
    calls = np.bincount(timing.step_of, exposed)
    spared_us: Array = np.minimum(call_us * np.maximum(calls - 1, 0), timing.end_us - timing.ready_us)
    return spared_us

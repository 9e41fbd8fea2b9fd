"""Reduces the rank ticks, which grow with ranks times tensors times steps, to the few that show lateness."""

from __future__ import annotations

import numpy as np

from ....recording.columns import Array, changes
from .pairing import Paired
from .trace import LateTicks

# Ticks of one cycle are written in rank order within microseconds; cycles are a millisecond or more apart.
_SAME_CYCLE_US = 500


def late_ticks(paired: Paired, negotiations: Array) -> LateTicks:
    """The late ticks of the given negotiations, which index `paired.events`."""
    wanted = np.zeros(len(paired.events), bool)
    wanted[negotiations] = True
    rows = np.flatnonzero(wanted[paired.tick_negotiation])
    rank, ts = paired.ticks.value[rows], paired.ticks.ts_us[rows]
    first = changes(paired.tick_negotiation[rows])
    # With many ranks one cycle's ticks spread out, so each takes the time of its cycle's first.
    new_cycle = first | (np.diff(ts, prepend=0) > _SAME_CYCLE_US)
    ts = ts[new_cycle][np.cumsum(new_cycle) - 1]
    starts = np.flatnonzero(first)
    counts = np.diff(starts, append=len(rows))
    half_ready = np.repeat(ts[starts + (counts - 1) // 2], counts)
    # Where its tick is lost, the last one stands for it.
    rank_0_ready = np.minimum.reduceat(np.where(rank == 0, ts, np.repeat(ts[starts + counts - 1], counts)), starts)
    late = ts > half_ready
    return LateTicks(
        rank=rank[late].astype(np.int32),
        group=np.repeat(counts, counts)[late].astype(np.int32),
        half_ready_us=half_ready[late],
        rank_0_ready_us=np.repeat(rank_0_ready, counts)[late],
        late_us=(ts - half_ready)[late].astype(np.float32),
    )


def ranks_seen(paired: Paired) -> tuple[Array, Array]:
    """The tensor of each negotiation that ended, and its number of ranks. An open one still lacks the late ranks."""
    ended = np.zeros(len(paired.events), bool)
    ended[paired.spans] = True
    rows = np.flatnonzero(ended[paired.tick_negotiation])
    if not len(rows):
        return rows, rows
    starts = np.flatnonzero(changes(paired.tick_negotiation[rows]))
    highest = np.maximum.reduceat(paired.ticks.value[rows], starts) + 1
    whole = highest == np.diff(starts, append=len(rows))  # else a tick was lost or garbled, or a rank has joined
    return paired.ticks.tensor[rows[starts[whole]]], highest[whole]

"""Puts all ranks on one clock. Ranks that share no collective are joined through those between them."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ....recording.columns import Array, changes
from ....recording.grouped import members_of_each, number_rows
from .calls import Calls
from .numbering import Numbered


def find_offsets(calls: Calls, collective: Array, is_sound: Array, traces: Sequence[Numbered]) -> Array:
    """For each trace: added to its times, this gives the first trace's."""
    epoch_us = np.array([trace.rank.epoch_us - traces[0].rank.epoch_us for trace in traces], np.int64)
    rows = np.flatnonzero(is_sound) if is_sound.any() else np.arange(len(calls))
    rows = rows[np.argsort(collective[rows], kind="stable")]
    is_first = changes(collective[rows])
    first, other = rows[is_first][np.cumsum(is_first) - 1][~is_first], rows[~is_first]
    pair = number_rows(calls.owner[first], calls.owner[other])

    neighbours: dict[int, list[tuple[float, int, int]]] = defaultdict(list)
    awaits_all = calls.awaits_all
    for chosen in members_of_each(pair):
        one, two = int(calls.owner[first[chosen[0]]]), int(calls.owner[other[chosen[0]]])
        by_hosts_us = int(epoch_us[two] - epoch_us[one])
        distance_us, doubt_us = _distance_us(calls, awaits_all, first[chosen], other[chosen], by_hosts_us)
        neighbours[one].append((doubt_us, two, distance_us))
        neighbours[two].append((doubt_us, one, -distance_us))

    # Each rank is reached by the way that leaves least doubt, as in Dijkstra's algorithm.
    offset_us: dict[int, int] = {}
    for root in range(len(traces)):
        reachable = [(0.0, root, int(epoch_us[root]))]
        while reachable:
            so_far_us, owner, found_us = heapq.heappop(reachable)
            if owner not in offset_us:
                offset_us[owner] = found_us
                for doubt_us, neighbour, distance_us in neighbours[owner]:
                    heapq.heappush(reachable, (so_far_us + doubt_us, neighbour, found_us + distance_us))
    return np.array([offset_us[owner] for owner in range(len(traces))], np.int64)


def _distance_us(calls: Calls, awaits_all: Array, one: Array, two: Array, by_hosts_us: int) -> tuple[int, float]:
    """Added to the second rank's times, this gives the first one's. Also returns how far that may be off.

    `one` and `two` are their parts of the same calls. Neither can leave before the other arrives, which gives bounds.
    Kernels end at nearly the same time. A CPU's spans do not, so there the hosts' clocks count if they fit the bounds.
    """
    lows_us = (calls.ready_us[one] - calls.end_us[two])[awaits_all[two]]
    highs_us = (calls.end_us[one] - calls.ready_us[two])[awaits_all[one]]
    ends_us = calls.end_us[one] - calls.end_us[two]
    is_together = awaits_all[one] & awaits_all[two]
    by_ends_us = int(np.median(ends_us[is_together] if is_together.any() else ends_us))
    if not len(lows_us) or not len(highs_us):
        return by_ends_us, math.inf
    low_us, high_us = sorted((int(lows_us.max()), int(highs_us.min())))  # clocks that drift make the bounds cross
    estimate_us = min(max(by_ends_us, low_us), high_us)
    if not calls.is_kernel[one[0]] and low_us <= by_hosts_us <= high_us:
        estimate_us = by_hosts_us
    elif not calls.is_kernel[one[0]] and not is_together.any():
        estimate_us = (low_us + high_us) // 2
    return estimate_us, high_us - low_us

"""What rank 0's timeline shows of its process sets. It gives a set's size, but not its ranks.

While rank 0 waits in a set, the ranks outside it go ahead, and ask early for the next collective of a larger group.
That makes the set's ranks look late there, although they only waited. It also shows who they are.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ....recording.collectives import Group
from ....recording.columns import Array, changes
from ....recording.roles import DATA, UNKNOWN
from ..decoding.trace import LateTicks
from .calls import Calls

# A set's ranks are late together in at least this share of those collectives.
_MOSTLY = 0.75


def without_waits_in_sets(calls: Calls) -> tuple[Calls, Array]:
    """Delays each early request by the time that rank 0 has just spent in sets. Also says which calls had one."""
    is_early = (np.roll(calls.ranks, 1) < calls.ranks) & (calls.requested_us < np.roll(calls.end_us, 1))
    is_early &= ~changes(calls.step) & (np.roll(calls.ranks, 1) > 0)
    if not is_early.any():
        return calls, is_early
    spent_us = np.maximum(calls.end_us - np.maximum(calls.requested_us, np.append(0, calls.end_us[:-1])), 0)
    run = np.cumsum(changes(calls.ranks) | changes(calls.step)) - 1
    moved_us = np.bincount(run, spent_us)[run - 1].astype(np.int64) * is_early
    requested_us, last_requested_us = (
        np.where(is_early, np.minimum(at_us + moved_us, calls.negotiated_us), at_us)
        for at_us in (calls.requested_us, calls.last_requested_us)
    )
    return replace(calls, requested_us=requested_us, last_requested_us=last_requested_us), is_early


def find_groups(calls: Calls, is_early: Array, ticks: LateTicks | None, world: int | None) -> list[Group]:
    """One for each size, from the smallest. Only the largest one's role is known. `calls` are as recorded."""
    sizes = np.flatnonzero(np.bincount(calls.ranks)).tolist()
    groups = []
    for size in sizes:
        after_set = calls[is_early & (np.roll(calls.ranks, 1) == size) & (calls.ranks == world)]
        ranks = _late_together(after_set, ticks, size) if ticks is not None and len(after_set) else ()
        groups.append(Group("", size, ranks, DATA if size == sizes[-1] else UNKNOWN))
    return groups


def _late_together(calls: Calls, ticks: LateTicks, size: int) -> tuple[int, ...]:
    """The ranks that are nearly always late for these collectives, if they can be the set's."""
    ticks = ticks[ticks.group == calls.ranks[0]]
    tick_us = ticks.half_ready_us + ticks.late_us.astype(np.int64)
    call = np.minimum(np.searchsorted(calls.negotiated_us, tick_us), len(calls) - 1)
    is_inside = (tick_us <= calls.negotiated_us[call]) & (ticks.half_ready_us >= calls.requested_us[call])
    ranks = np.flatnonzero(np.bincount(ticks.rank[is_inside]) >= _MOSTLY * len(calls)).tolist()
    return tuple(ranks) if len(ranks) == size and ranks[0] == 0 else ()

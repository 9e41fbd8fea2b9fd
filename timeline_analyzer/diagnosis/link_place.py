"""Where a slow link is, in a job with several groups: which role, which groups, and which hosts."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from ..recording.collectives import Group
from ..recording.columns import Array
from ..replay.model import Replay
from ..replay.scenario import Loss, Scenario
from .pricing import is_large

# A group is slower than its siblings if a byte takes this many times as long as in the quickest of them.
_SLOWER_FACTOR = 3
# A group's rate counts only if it carries this share of what the busiest of its role does.
_TELLING_SHARE = 0.1
# A slow group's transfers take at least this share of the time of the slowest one's.
_SHARE_OF_SLOWEST = 0.25


class LinkPlace(Struct, frozen=True):
    role: int
    operation: int  # the most frequent one in the first slow group
    groups: Sequence[Group]  # the slow ones
    hosts: Sequence[str]
    bytes_per_step: float  # in each of them; 0 where that is not known
    gbit_s: float | None
    siblings_gbit_s: float | None  # only if other groups of that role are much faster on the same kind of link

    @property
    def is_inside_hosts(self) -> bool:
        return all(len(group.hosts) == 1 for group in self.groups)


def place_link(replay: Replay) -> LinkPlace | None:
    """None unless the recording shows several groups, or one that does not reduce gradients."""
    table, rows = replay.table, replay.table.collectives
    if not table.is_hybrid:
        return None
    roles = np.array([group.role for group in table.groups])
    role = max(np.unique(roles).tolist(), key=lambda role: _cost_ms(replay, np.flatnonzero(roles == role)))
    sizes, times_us = (np.bincount(rows.group, part, len(roles)) for part in (rows.whole_bytes, replay.link.wire_us))
    siblings = np.flatnonzero((roles == role) & (sizes >= _TELLING_SHARE * sizes[roles == role].max()))
    gbit_s = replay.link.group_gbit_s
    is_slow = times_us[siblings] >= _SHARE_OF_SLOWEST * times_us[siblings].max()
    is_slower = is_slow & (_SLOWER_FACTOR * gbit_s[siblings] < np.max(gbit_s[siblings]))
    slow = siblings[is_slower if is_slower.any() else is_slow]

    groups = [table.groups[index] for index in slow.tolist()]
    is_alike = [(len(table.groups[index].hosts) == 1) == (len(groups[0].hosts) == 1) for index in siblings.tolist()]
    quicker = siblings[is_alike & (gbit_s[siblings] > _SLOWER_FACTOR * np.max(gbit_s[slow]))]
    if not is_large(_cost_ms(replay, slow), replay):  # short transfers differ that much by chance
        quicker = quicker[:0]
    is_sized = bool(sizes[slow].all() and np.isfinite(gbit_s[slow]).all())
    return LinkPlace(
        role=role,
        operation=int(np.bincount(rows.operation[rows.group == slow[0]]).argmax()),
        groups=groups,
        hosts=_hosts_to_blame(groups) if len(quicker) else list(dict.fromkeys(h for g in groups for h in g.hosts)),
        bytes_per_step=float(sizes[slow].mean()) / len(table.steps),
        gbit_s=float(np.median(gbit_s[slow])) if is_sized else None,
        siblings_gbit_s=float(np.median(gbit_s[quicker])) if is_sized and len(quicker) else None,
    )


def _cost_ms(replay: Replay, groups: Array) -> float:
    return replay.saved_ms(Scenario(without=frozenset({Loss.LINK}), groups=frozenset(groups.tolist())))


def _hosts_to_blame(slow: Sequence[Group]) -> list[str]:
    """If the links from a to b and from b to c are slow, host b is in both."""
    hosts = list(dict.fromkeys(host for group in slow for host in group.hosts))
    return [host for host in hosts if all(host in group.hosts for group in slow)] or hosts

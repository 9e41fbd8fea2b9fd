"""For how long a job has made no progress, by the best sign that it gives."""

from __future__ import annotations

import time
from collections import deque
from itertools import pairwise
from typing import Any

# Signs that are closer than this count as one.
_SAME_S = 1.0
_FRESH_S, _FORGOTTEN_S = 2.5, 30.0


class Motion:
    """Records and counters prove progress. A job that has none stands still while a rank is in one call, or all idle.

    Any thread may call it.
    """

    def __init__(self) -> None:
        self._moments: deque[float] = deque(maxlen=40)
        self._moved_at: float | None = None
        self._counts: dict[object, int] = {}
        self._still: dict[object, tuple[float, float]] = {}  # by sampler: when it spoke, and since when it is still
        self._busy_at: dict[object, float] = {}
        self._received: dict[object, tuple[float, float, float]] = {}  # when, its total bytes, and their rate
        self._timeline_is_cut = False
        self.has_steps = False

    def hear_of_a_step(self) -> None:
        if not self.has_steps:  # the gaps of the job's start are not those of its steps
            self._moments.clear()
        self.has_steps = True
        self._move()

    def _move(self) -> None:
        self._moved_at = now = time.monotonic()
        if not self._moments or now - self._moments[-1] >= _SAME_S:
            self._moments.append(now)

    def take_sample(self, sample: dict[str, Any], is_idle: bool) -> None:
        sampler, now, motion = (sample["host"], sample["sampler"]), time.monotonic(), sample.get("motion", {})
        if motion.get("count", 0) != self._counts.get(sampler, 0) and motion.get("count"):
            self._move()
        self._counts[sampler] = motion.get("count", 0)
        self._still[sampler] = now, now - motion.get("still_s", 0)
        if not is_idle or sampler not in self._busy_at:
            self._busy_at[sampler] = now
        self._timeline_is_cut = self._timeline_is_cut or bool(sample.get("is_disk_full"))
        total = sum(link.get("received", 0) for kind in ("interfaces", "ports") for link in sample[kind].values())
        at, before, rate = self._received.get(sampler, (now, total, 0))
        if now - at >= 2 * _SAME_S or sampler not in self._received:
            self._received[sampler] = now, total, (total - before) / (now - at) if now > at else rate

    @property
    def has_counters(self) -> bool:
        return self._moved_at is not None and not self._timeline_is_cut

    @property
    def quiet_s(self) -> float:
        now = time.monotonic()
        if self._moved_at is not None and self.has_counters:
            return now - self._moved_at
        # What a sampler has not confirmed does not count. But one late sample must not look like progress.
        heard = {sampler: times for sampler, times in self._still.copy().items() if now - times[0] < _FORGOTTEN_S}
        still_s = [min(now, at + _FRESH_S) - since for at, since in heard.values()]
        idle_s = [min(now, at + _FRESH_S) - self._busy_at.get(sampler, at) for sampler, (at, _) in heard.items()]
        return max([min(idle_s, default=0), *still_s])

    @property
    def usual_s(self) -> float:
        """A long step can give several signs at once. So this is a long gap, but one that comes often."""
        gaps = sorted((later - earlier for earlier, later in pairwise(self._moments.copy())), reverse=True)
        return gaps[max(len(gaps) // 4, 2)] if len(gaps) > 2 else 0

    @property
    def network_bytes_per_s(self) -> float:
        now = time.monotonic()
        return max((rate for at, _, rate in self._received.copy().values() if now - at < 4 * _FRESH_S), default=0)

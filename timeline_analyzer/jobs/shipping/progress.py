"""For how long a job has recorded nothing, or before its first record has done nothing."""

from __future__ import annotations

import time
from collections import deque

from ...store.live import Quiet


class _Signs:
    """When one source last gave a sign of life. Time counts only while we hear from it."""

    def __init__(self) -> None:
        self._heard = 0.0
        self._moments: deque[float] = deque(maxlen=4096)

    def hear(self, is_sign: bool) -> None:
        self._heard = time.monotonic()
        if is_sign:
            self._moments.append(self._heard)

    def quiet_s(self, at: float) -> float | None:
        last = max((moment for moment in self._moments.copy() if moment <= at), default=None)
        return None if last is None else round(min(at, self._heard) - last, 1)


class Progress:
    """A lost connection is not taken for a hang, and neither is a job of which no sampler reports."""

    def __init__(self) -> None:
        self._records = _Signs()
        self._work_by_host: dict[str, _Signs] = {}

    def hear(self, has_grown: bool) -> None:
        """From rank 0's host, of the timeline or the step times."""
        self._records.hear(has_grown)

    def hear_of_work(self, host: str, is_idle: bool) -> None:
        is_first = host not in self._work_by_host
        self._work_by_host.setdefault(host, _Signs()).hear(is_first or not is_idle)

    def quiet(self, at: float) -> Quiet:
        """`at` is a time of `time.monotonic`."""
        if (silent_s := self._records.quiet_s(at)) is not None:
            return Quiet(silent_s)
        idle_s = [signs.quiet_s(at) or 0 for signs in self._work_by_host.copy().values()]
        return Quiet(min(idle_s), is_idle=True) if idle_s else Quiet(None)

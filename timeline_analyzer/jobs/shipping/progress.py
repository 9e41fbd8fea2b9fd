"""For how long a job has recorded nothing."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable


class Progress:
    """Time counts only while we hear from rank 0's host. So a lost connection is not taken for a hang."""

    def __init__(self, on_motion: Callable[[], None] = lambda: None) -> None:
        self._on_motion, self._heard = on_motion, 0.0
        self._moments: deque[float] = deque(maxlen=4096)

    def hear(self, has_grown: bool, has_moved: bool = False) -> None:
        """A timeline with cycle marks grows in a hang too. It has moved only if a span has ended."""
        self._heard = time.monotonic()
        if has_grown:
            self._moments.append(self._heard)
        if has_moved:
            self._on_motion()

    def silent_s(self, at: float) -> float | None:
        """`at` is a time of `time.monotonic`. None before the first record."""
        last = max((moment for moment in self._moments.copy() if moment <= at), default=None)
        return None if last is None else round(min(at, self._heard) - last, 1)

"""For how long a job has recorded nothing."""

from __future__ import annotations

import time
from collections import deque


class Progress:
    """A silence counts only while we hear from rank 0's host. So a lost connection is not taken for a hang."""

    def __init__(self) -> None:
        self._heard = 0.0
        self._grew: deque[float] = deque(maxlen=4096)

    def hear(self, has_grown: bool) -> None:
        self._heard = time.monotonic()
        if has_grown:
            self._grew.append(self._heard)

    def silent_s(self, at: float) -> float | None:
        """None before the first record. `at` is a time of `time.monotonic`."""
        grew = max((moment for moment in self._grew.copy() if moment <= at), default=None)
        return None if grew is None else round(min(at, self._heard) - grew, 1)

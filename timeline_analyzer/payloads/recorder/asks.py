"""The wrapper asks for a further profile with a small file. `jobs/profiling/asking.py` writes it."""

from __future__ import annotations

import contextlib
import os
import time

_POLL_S = 1.0


class Asks:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "profile")
        self._next_look, self._taken = 0.0, ""

    def new_window(self) -> tuple[int, int] | None:
        """The first step to profile, and the one after the last. Each ask is given once."""
        now = time.monotonic()
        if now < self._next_look:
            return None
        self._next_look = now + _POLL_S
        with contextlib.suppress(OSError, ValueError), open(self._path) as file:
            text = file.read(64)
            if text != self._taken:
                self._taken = text
                first, stop = map(int, text.split())
                return first, stop
        return None

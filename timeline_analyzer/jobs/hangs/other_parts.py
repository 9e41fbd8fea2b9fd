"""With a wrapper on each host, each sees only its own ranks. They meet in the run folder that they share."""

from __future__ import annotations

import math
import time
from pathlib import Path

from ...core.errors import InputError
from ...core.snapshot import Snapshot
from ...store.files import read_record
from ...store.hang import FORMAT, HANG, SnapshotRecord, was_stopped
from ...store.live import LIVE, RANKS
from ...store.run_parts import other_parts

# Hundreds of wrappers that all read each other would load the file server. So only this many do.
# The others take over what the first one has joined.
_READERS = 8
_READING_EVERY_S, _LISTING_EVERY_S, _FRESH_S = 2.0, 20.0, 25.0


class OtherParts:
    def __init__(self, own: Path) -> None:
        self._own = own
        self._paths: list[Path] = []
        self._known: dict[Path, tuple[int, float, Snapshot]] = {}  # its time of change, and when we saw that
        self._listed_at = self._read_at = -math.inf

    def __bool__(self) -> bool:
        if time.monotonic() - self._listed_at > _LISTING_EVERY_S:
            self._listed_at, parts = time.monotonic(), sorted(other_parts(self._own))
            is_a_reader = sum(part < self._own for part in parts) < _READERS
            self._paths = [part / LIVE / RANKS for part in parts] if is_a_reader else [parts[0] / HANG]
        return bool(self._paths)

    def snapshots(self) -> list[Snapshot]:
        """Those that have been written lately. The hosts' clocks do not matter."""
        now = time.monotonic()
        if self and now - self._read_at > _READING_EVERY_S:
            self._read_at = now
            for path in self._paths:
                self._read(path)
        return [snapshot for _, at, snapshot in self._known.values() if now - at < _FRESH_S and snapshot]

    def have_stopped_the_job(self) -> bool:
        """By --stop-if-hung. The first wrappers judge a hang first, so only those are asked."""
        return any(was_stopped(part) for part in sorted(other_parts(self._own))[:_READERS])

    def _read(self, path: Path) -> None:
        try:
            changed_ns = path.stat().st_mtime_ns
            if path not in self._known or self._known[path][0] != changed_ns:
                self._known[path] = changed_ns, time.monotonic(), read_record(path, SnapshotRecord, FORMAT).snapshot()
        except (OSError, InputError):  # its job moves, or has ended
            self._known.pop(path, None)

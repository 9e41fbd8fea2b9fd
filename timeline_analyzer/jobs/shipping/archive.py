"""The copies of a job's timelines in the run folder: one for each hvd.init(). They share one limit of size."""

from __future__ import annotations

from pathlib import Path

from ...store.run import ATTEMPT_FOLDER, SAMPLES
from .attempt import Attempt

# The limit holds this many parts.
_PARTS = 40
# Until the copies have this share of the limit, nothing is spent on finding their steps.
_SUMMARY_FROM_SHARE = 0.5


class Archive:
    """Its methods raise OSError. After one, `add` may be called again from `offset`."""

    def __init__(self, run: Path, limit_bytes: int | None) -> None:
        self._run, self._limit_bytes = run, limit_bytes
        self._part_bytes = (limit_bytes or 10**10) // _PARTS
        self._earlier: list[Attempt] = []
        self._latest = Attempt(run, self._part_bytes)
        self.stamp = 0

    @property
    def is_empty(self) -> bool:
        return not self._earlier and not self._latest.size

    @property
    def offset(self) -> int:
        """Of the next byte that is needed."""
        return self._latest.offset

    @property
    def lost_bytes(self) -> int:
        return sum(attempt.lost_bytes for attempt in self._attempts)

    @property
    def _attempts(self) -> list[Attempt]:
        return [*self._earlier, self._latest]

    def add(self, stamp: int, offset: int, data: bytes) -> None:
        """`offset` and `stamp` are as the shipper gives them."""
        if not data:
            return
        # Horovod before 0.20 writes no time of day, so its timelines can have one stamp.
        if stamp != self.stamp or (offset == 0 and not self._latest.begins_with(data)):
            self._begin_an_attempt()
            self.stamp = stamp
        if offset > self.offset:
            offset, data = self._latest.skip_to(offset, data)
        data = data[self.offset - offset :] if offset <= self.offset else b""
        piece_bytes = self._part_bytes // 4
        for start in range(0, len(data), piece_bytes):
            if self._latest.append(data[start : start + piece_bytes]):
                self._make_room()

    def finish(self, ending: bytes) -> None:
        """Joins each attempt's parts. The last attempt becomes the run's timeline."""
        if self._latest.size:
            self._latest.end(ending)
        for attempt in self._attempts:
            if attempt.size:
                attempt.join()

    def _begin_an_attempt(self) -> None:
        """Another hvd.init() has emptied the timeline, so our copy of it is the only one."""
        if self._latest.size:
            self._latest.end_early()
            self._latest.move_to(self._run / ATTEMPT_FOLDER.format(len(self._earlier) + 1))
            self._earlier.append(self._latest)
        self._latest = Attempt(self._run, self._part_bytes)
        self._make_room()

    def _held_bytes(self) -> int:
        return sum(attempt.size for attempt in self._attempts)

    def _make_room(self) -> None:
        """The largest attempt gives way first. It leaves room for the part that has just begun."""
        limit_bytes = self._limit_bytes
        if not limit_bytes or sum(attempt.offset for attempt in self._attempts) < _SUMMARY_FROM_SHARE * limit_bytes:
            return
        for attempt in self._attempts:
            if attempt.size:
                attempt.summarise()
        others = [self._run / SAMPLES, *(attempt.summary for attempt in self._attempts)]
        other_bytes = sum(path.stat().st_size for path in others if path.exists())
        room_bytes = max(limit_bytes - other_bytes - 2 * self._part_bytes, limit_bytes / 4)
        while (held_bytes := self._held_bytes()) > room_bytes:
            shrinkable = [attempt for attempt in self._attempts if attempt.can_shrink]
            detailed = [attempt for attempt in self._earlier if attempt.size]
            is_crowded = held_bytes - self._latest.size > room_bytes / 2
            if is_crowded and shrinkable in ([], [self._latest]):  # so many attempts that even their ends do not fit
                detailed[0].keep_only_the_summary()
            elif shrinkable:
                largest = max(shrinkable, key=lambda attempt: attempt.size)
                largest.shrink(limit_bytes * largest.size / held_bytes)
            else:
                return

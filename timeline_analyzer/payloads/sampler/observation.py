"""Follows one process over some seconds: its stacks, its use of a core, and what it reads and writes."""

from __future__ import annotations

import collections
import itertools
import os
import time
from typing import Any, NamedTuple

from .dumps import Thread
from .processes import io_counts, read_bytes, status_of
from .source import is_open_loop, methods_on, tree_of

_MOST_READINGS, _MOST_THREADS = 8, 12
# A logger's thread has two stacks. One that works has more.
_STACKS_OF_WORK = 3
# Horovod's background thread sends tens of kilobytes a second even in a hang. Other threads' traffic counts from this.
_BULK_BYTES_PER_S = 2e6
_STATES = {"R": "running", "S": "sleeping", "D": "disk", "T": "stopped", "t": "stopped"}


class _Reading(NamedTuple):
    at: float
    threads: list[Thread]
    runnable_s: float  # of the main thread, on a core or waiting for one
    cpu_s: float
    main_bytes: float
    all_bytes: float
    stored_bytes: float


class Observation:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._readings: collections.deque[_Reading] = collections.deque(maxlen=_MOST_READINGS)

    @property
    def frames(self) -> list[tuple[str, int, str]]:
        """The main thread's, as last seen."""
        return next((reading.threads[0].frames for reading in reversed(self._readings) if reading.threads), [])

    def add(self, threads: list[Thread], own_thread: int | None) -> None:
        """`own_thread` is the responder's, whose writes are not the job's."""
        status, task = status_of(self.pid), f"/proc/{self.pid}/task"
        if status is None:
            return
        times = read_bytes(f"{task}/{self.pid}/schedstat").split()[:2]
        runnable_s = sum(map(int, times)) / 1e9 if times else status.own_s
        main, whole, ours = map(_counts, (f"{task}/{self.pid}", f"/proc/{self.pid}", f"{task}/{own_thread}"))
        traffic = main[0], whole[0] - ours[0], whole[1] - ours[1]
        self._readings.append(_Reading(time.monotonic(), threads, runnable_s, status.own_s, *traffic))

    def report(self) -> dict[str, Any]:
        status = status_of(self.pid)
        if status is None or not self._readings:
            return {"pid": self.pid, "state": "ended"}
        seen = [reading.threads for reading in self._readings if reading.threads]
        stacks = list(dict.fromkeys(tuple(threads[0].frames) for threads in reversed(seen)))[::-1]
        forms_of_thread = collections.defaultdict(set)
        for thread in (thread for threads in seen for thread in threads[1:]):
            forms_of_thread[thread.ident or thread.name].add(tuple(thread.frames))
        return {
            "pid": self.pid,
            "state": _STATES.get(status.state, "sleeping"),
            "stacks": stacks,
            "threads": [tuple(thread.frames) for thread in seen[-1][1 : 1 + _MOST_THREADS]] if seen else [],
            "has_moving_thread": any(map(_is_at_work, forms_of_thread.values())),
            **self._rates(),
            **self._of_the_source(stacks),
        }

    def _rates(self) -> dict[str, float]:
        first, last = self._readings[0], self._readings[-1]
        seconds = last.at - first.at
        if not seconds:
            return {}
        runnable, cpu, main, whole, stored = ((last[place] - first[place]) / seconds for place in range(2, 7))  # type: ignore[operator]
        return {
            "seen_s": round(seconds, 1),
            "busy_share": round(min(runnable, 1), 2),
            "cpu_cores": round(cpu, 2),
            "bytes_per_s": round(max(main, stored, whole if whole >= _BULK_BYTES_PER_S else 0)),
        }

    def source(self, path: str) -> Any:
        """As the process sees it, which may be from inside a container."""
        return tree_of(f"/proc/{self.pid}/{'root' if os.path.isabs(path) else 'cwd/'}{path}")

    def _of_the_source(self, stacks: list[Any]) -> dict[str, Any]:
        if not stacks or not all(stacks):
            return {}
        callers = [frame for frame in stacks[-1] if not frame[0].startswith("<frozen") and "/mpi4py/" not in frame[0]]
        path, line, _ = (callers or stacks[-1])[-1]
        facts: dict[str, Any] = {"methods": methods_on(self.source(path), line)}
        # The loop lies in the frames that all stacks share, or in the first one in which they differ.
        shared = sum(1 for _ in itertools.takewhile(lambda frames: len(set(frames)) == 1, zip(*stacks)))  # noqa: B905
        for depth in reversed(range(min(shared + 1, *map(len, stacks)))):
            frames = [stack[depth] for stack in stacks]
            if len({(frame[0], frame[2]) for frame in frames}) == 1:
                is_open = is_open_loop(self.source(frames[0][0]), [frame[1] for frame in frames])
                if is_open is not None:
                    return {**facts, "is_in_open_loop": is_open}
        return facts


def _is_at_work(stacks: set[Any]) -> bool:
    trains = any("/horovod/" in frame[0] or "/tensorflow/" in frame[0] for stack in stacks for frame in stack)
    return len(stacks) >= _STACKS_OF_WORK or (trains and len(stacks) > 1)


def _counts(folder: str) -> tuple[int, int]:
    """The bytes of all reads and writes, and those that reached a disk."""
    counts = io_counts(folder)
    return counts[b"rchar:"] + counts[b"wchar:"], counts[b"read_bytes:"] + counts[b"write_bytes:"]

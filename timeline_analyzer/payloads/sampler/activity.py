"""Whether the job's processes on this host do anything at all. A job without steps is examined when they do not."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from .processes import io_counts, read_bytes, sleeps_of, status_of

# A rank that polls for its peers takes up to about a tenth of a core, and sleeps again after some microseconds.
# One that computes takes more, or on a crowded host at least runs long between two sleeps.
_BUSY_CORES, _CROWDED_CORES, _LONG_TURN_S = 0.3, 0.02, 0.5e-3
# Each try to connect reads a few small files, such as /etc/hosts.
_READING_BYTES_PER_S = 50_000
# Threads wake each other, and a rendezvous answers polls, with writes of this many bytes at most.
_SIGNAL_BYTES = 8


class _Totals(NamedTuple):
    cpu_s: float
    main_thread_s: float
    main_thread_sleeps: float
    read_bytes: float
    written_bytes: float
    writes: float
    is_runnable: float  # 1 or 0


class Activity:
    def __init__(self) -> None:
        self._last: dict[int, _Totals | None] = {}

    def is_idle(self, pids: list[int], elapsed_s: float, own_threads: dict[int, int | None] | None = None) -> bool:
        """Since the last call. What cannot be seen is never idle. What our own threads write does not count.

        Without a Python among them, these processes may be only the clients of a container or a queue.
        """
        last, now = self._last, {pid: _totals_of(pid, (own_threads or {}).get(pid)) for pid in pids}
        self._last = now
        if now.keys() != last.keys():
            return False
        return all(_has_rested(last[pid], now[pid], elapsed_s) for pid in pids) and any(map(_is_python, pids))


def _totals_of(pid: int, own_thread: int | None) -> _Totals | None:
    status, times = status_of(pid), read_bytes(f"/proc/{pid}/schedstat").split()
    sleeps = sleeps_of(f"/proc/{pid}")
    counts = io_counts(f"/proc/{pid}")
    counts.subtract(io_counts(f"/proc/{pid}/task/{own_thread}"))
    if not status or len(times) != 3 or sleeps is None or not counts:
        return None
    return _Totals(
        cpu_s=status.own_s + status.children_s,
        main_thread_s=int(times[0]) / 1e9,
        main_thread_sleeps=sleeps,
        read_bytes=max(counts[b"rchar:"], counts[b"read_bytes:"]),
        written_bytes=counts[b"wchar:"],
        writes=counts[b"syscw:"],
        is_runnable=status.state == "R",
    )


def _has_rested(before: _Totals | None, now: _Totals | None, elapsed_s: float) -> bool:
    if not before or not now:
        return False
    grown = _Totals(*(now[place] - before[place] for place in range(len(now))))
    is_busy = grown.cpu_s >= _BUSY_CORES * elapsed_s
    has_long_turns = grown.main_thread_s >= _LONG_TURN_S * grown.main_thread_sleeps
    is_crowded_out = has_long_turns and grown.main_thread_s >= _CROWDED_CORES * elapsed_s
    has_never_slept = before.is_runnable and now.is_runnable and not grown.main_thread_sleeps  # it may get no core
    reads = grown.read_bytes >= _READING_BYTES_PER_S * elapsed_s
    writes = grown.written_bytes > _SIGNAL_BYTES * grown.writes
    return not (is_busy or is_crowded_out or has_never_slept or reads or writes)


def _is_python(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return "python" in os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return False

"""The profiler's memory budget.

PyTorch neither bounds nor counts the profiler's events. So we watch how the process's heap grows. The job's own memory
rises and falls within a step, and is about the same at each step's end.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable

# Writing the trace takes 6.5 to 9.1 times the memory that its events took, in PyTorch 2.13.
_WRITING_FACTOR = 10
# Recording stops at this share of what can be written, because the stop comes a little late.
_STOP_SHARE = 0.8
# Samples miss the job's true peak. So its rise within a step may be half as large again, up to this much more.
_LARGEST_MARGIN_BYTES = 100 * 10**6
_PROBE_BYTES = 1 << 20
# mallinfo counts in 32 bits, so its figures go round. The difference of two is still right.
_ROUND = 1 << 32


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    ]


class Budget:
    """It is made at the end of a step, shortly before the window opens."""

    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self._writable_bytes = limit_bytes / _WRITING_FACTOR
        self._stop_bytes = _STOP_SHARE * self._writable_bytes
        self._read = _heap_reader()
        self._base = self._read()
        self._own_rise = 0
        self._samples_over = 0
        self._is_recording = False
        self._event_bytes = 0

    def begin(self) -> None:
        """The profiler has just started."""
        self._base = self._read()
        self._is_recording = True

    def sample(self) -> bool:
        """Is the budget used up? It is called often, at any point of a step."""
        was_recording = self._is_recording
        growth = self._growth()
        if not was_recording:
            self._own_rise = max(self._own_rise, growth)
            return False
        margin = min(self._own_rise // 2, _LARGEST_MARGIN_BYTES)
        is_over = growth > self._stop_bytes + self._own_rise + margin
        self._samples_over = self._samples_over + 1 if is_over else 0
        return self._samples_over >= 2

    def measure(self, is_step_end: bool) -> None:
        """Within a step, a low figure proves nothing: the job may just have freed its own memory."""
        growth = self._growth()
        self._event_bytes = growth if is_step_end else max(growth, self._event_bytes)

    def measure_again(self) -> None:
        """At a step's end after the recording. The events grow no more, so a higher figure is the job's own growth."""
        self._event_bytes = min(self._growth(), self._event_bytes)

    def has_room_for_a_step(self, steps_so_far: int) -> bool:
        bytes_per_step = self._event_bytes / steps_so_far
        return self._event_bytes + bytes_per_step <= self._stop_bytes

    def allows_writing(self) -> bool:
        return self._event_bytes <= self._writable_bytes

    def _growth(self) -> int:
        return _difference(self._read(), self._base)


def give_back_free_memory() -> None:
    """glibc would keep all that writing the trace took."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(ctypes.c_size_t(0))


def _difference(later: int, earlier: int) -> int:
    """It is right for a fall of up to 1 GiB, and a rise of up to 3 GiB."""
    largest_fall = _ROUND // 4
    return (later - earlier + largest_fall) % _ROUND - largest_fall


def _heap_reader() -> Callable[[], int]:
    """malloc's own count is exact. Under an allocator that keeps none, such as jemalloc, resident memory must do."""
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo"):
        return _resident_bytes
    libc.mallinfo.restype = _MallocInfo
    libc.malloc.restype = ctypes.c_void_p

    def allocated_bytes() -> int:
        info = libc.mallinfo()
        return int(info.uordblks + info.hblkhd)

    before = allocated_bytes()
    probe = libc.malloc(ctypes.c_size_t(_PROBE_BYTES))
    is_counted = _difference(allocated_bytes(), before) >= _PROBE_BYTES // 2
    libc.free(ctypes.c_void_p(probe))
    return allocated_bytes if is_counted else _resident_bytes


def _resident_bytes() -> int:
    with open("/proc/self/statm") as file:
        resident_pages, shared_pages = map(int, file.read().split()[1:3])
    return (resident_pages - shared_pages) * os.sysconf("SC_PAGE_SIZE")

"""Prepares the process for reading a long timeline."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare_for_reading() -> None:
    """Settings for the whole process, which a library must not make. They shorten a long read by about a tenth."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, and nothing here uses them
    sys.setswitchinterval(0.0002)  # a thread that has finished a NumPy call waits this long for the interpreter
    atexit.register(gc.freeze)  # else Python searches all objects for cycles, several times, just before it ends
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None:
        # Else glibc gives each piece's arrays back to the kernel, and the next piece faults them in again.
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_MMAP_THRESHOLD, 16 << 20)

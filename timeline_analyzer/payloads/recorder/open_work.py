"""Tells whether anything that began under the profiler can still end.

Stopping the profiler frees its events. Work that ends later, such as a Gloo receive, then writes its end time into
freed memory, which may by now be one of the job's tensors.

Such work reaches the profiler through a copy of PyTorch's thread-local state, which it takes when it begins. So we
put a marker into that state while the profiler records. Each copy then holds the marker too. Once we have taken it out
of our own state, its reference count shows whether a copy is left. This covers every kind of work, also from C++.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from typing import Any

_KEY = "hvd_timeline_marker"


class OpenWork:
    """All methods but `is_left` must be called on the thread that profiles."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._marker = object()
        self._stash(self._marker)
        self._count_while_held = sys.getrefcount(self._marker)

    def stop_marking(self) -> None:
        if hasattr(self._torch._C, "_remove_obj_from_tls"):
            self._torch._C._remove_obj_from_tls(_KEY)
        else:
            self._stash(object())

    def is_left(self) -> bool:
        """It errs on the safe side: a finished collective also counts, for as long as the job keeps its handle."""
        return sys.getrefcount(self._marker) >= self._count_while_held

    def _stash(self, value: object) -> None:
        # Older releases give up a reference that they never took. This one is for them.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        self._torch._C._stash_obj_in_tls(_KEY, value)


def end_open_spans(torch: Any) -> None:
    """Ends each `record_function` that is open. The job's own end of it then does nothing.

    Such a span would write into our freed events if it ended under a later profiler of the script's.
    """
    span_class = torch.autograd.profiler.record_function
    for span in gc.get_referrers(span_class):
        if type(span) is span_class and span.run_callbacks_on_exit and getattr(span, "record", None) is not None:
            torch.ops.profiler._record_function_exit._RecordFunction(span.record)

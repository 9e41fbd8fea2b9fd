"""Lets the main thread act in the middle of a step."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

_POLL_S, _ENDING_S = 0.02, 2.0
# Asking holds malloc's locks, and takes long on a fragmented heap. It gets this share of the time at most.
_BUSY_SHARE = 0.02
_PendingCall = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


class Watchdog:
    """Asks `is_due` on a thread of its own. While the answer is yes, `act` runs on the main thread, between bytecodes.

    The object must live as long as the process, because a call of `act` can be queued at any time.
    """

    def __init__(self, is_due: Callable[[], bool], act: Callable[[], None]) -> None:
        self._is_due = is_due
        self._is_queued = False
        self._stopped = threading.Event()

        def act_now(_: Any) -> int:
            self._is_queued = False
            act()
            return 0

        # The call can come inside a compiled function, where torch.compile would try to compile it too.
        dynamo = sys.modules.get("torch._dynamo")
        self._callback = _PendingCall(dynamo.disable(act_now) if dynamo else act_now)
        self._thread = threading.Thread(target=self._watch, name="hvd-timeline", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()

    def end(self) -> None:
        """Before Python ends. An older one can hang for ever if a thread then waits for the GIL."""
        self.stop()
        self._thread.join(_ENDING_S)

    def _watch(self) -> None:
        with contextlib.suppress(Exception):  # the budget is still checked at the end of each step
            while not self._stopped.is_set():
                began_s = time.thread_time()
                if self._is_due() and not self._is_queued:
                    self._is_queued = True
                    if ctypes.pythonapi.Py_AddPendingCall(self._callback, None) != 0:
                        self._is_queued = False
                self._stopped.wait(max(_POLL_S, (time.thread_time() - began_s) / _BUSY_SHARE))

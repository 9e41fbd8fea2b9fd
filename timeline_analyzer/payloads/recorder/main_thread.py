"""What the responder's thread can learn of the main thread, without running any code on it."""

from __future__ import annotations

import _thread
import ctypes
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SEMAPHORE_BYTES = 64
_JITTED = ("PjitFunction", "PmapFunction")
_ABSOLUTE_SLEEP = ["0x1", "0x1"]  # CLOCK_MONOTONIC and TIMER_ABSTIME, as time.sleep uses them from Python 3.11 on


class MainThread:
    """It must be made on the main thread."""

    def __init__(self) -> None:
        self._ident, self._task = _thread.get_ident(), f"/proc/self/task/{os.getpid()}"
        self._library = ctypes.PyDLL(None)
        self._library.malloc.restype = ctypes.c_void_p
        self._semaphore = ctypes.c_void_p(self._library.malloc(_SEMAPHORE_BYTES))  # never freed: a call may be pending
        self._library.sem_init(self._semaphore, 0, 1)
        self._is_pending, self._moved_at = False, 0.0

    def is_current(self) -> bool:
        return _thread.get_ident() == self._ident

    def still_s(self) -> float:
        """For how long it has been inside one call of C code, as far as earlier calls of this method show.

        Python runs a pending call when the main thread next executes bytecode. Ours is libc's `sem_post`.
        So this tells one long collective from many short ones on the same line.
        """
        if self._library.sem_trywait(self._semaphore) == 0 or not self._is_pending:
            self._moved_at = time.monotonic()
            self._is_pending = self._library.Py_AddPendingCall(self._library.sem_post, self._semaphore) == 0
        return time.monotonic() - self._moved_at

    def wakes_in_s(self) -> float | None:
        """The rest of its `time.sleep`. None if it is in no such call, or if that cannot be seen."""
        try:
            with open(f"{self._task}/wchan") as channel, open(f"{self._task}/syscall") as call:
                is_asleep, arguments = "nanosleep" in channel.read(), call.read().split()[1:]
            if not is_asleep or arguments[:2] != _ABSOLUTE_SLEEP:
                return None
            with open("/proc/self/mem", "rb", buffering=0) as memory:
                deadline = os.pread(memory.fileno(), ctypes.sizeof(ctypes.c_long), int(arguments[2], 16))
        except OSError:
            return None
        return max(int.from_bytes(deadline, sys.byteorder) + 1 - time.monotonic(), 0)

    def values(self, names: list[str]) -> dict[str, int | str]:
        """Of the names in its innermost call, those that are whole numbers, JAX's programs, and objects of MPI.

        The sampler works the peer of an MPI call out from them. Nothing else leaves the process.
        """
        mpi = sys.modules.get("mpi4py.MPI")
        frame = sys._current_frames()[self._ident]
        variables = frame.f_locals
        try:
            found = {name: _look_up(name.split("."), variables, frame.f_globals) for name in names}
        finally:
            is_a_copy = type(variables) is dict and frame.f_code.co_flags & 1  # up to Python 3.12, in a function
            for name in frame.f_code.co_varnames if is_a_copy else ():
                variables.pop(name, None)  # the copy would keep the job's arrays alive
        values: dict[str, int | str] = {}
        for name, value in found.items():
            if type(value) is int:
                values[name] = value
            elif type(value).__name__ in _JITTED:
                values[name] = "jit"
            elif mpi and any(
                kind.__module__ == mpi.__name__ for kind in [*type(value).__mro__, value] if _is_class(kind)
            ):
                values[name] = "world" if value is mpi.COMM_WORLD else "mpi"
            elif mpi and value is mpi:
                values[name] = "mpi"
        return values


def _is_class(value: Any) -> bool:
    return issubclass(type(value), type)


def _look_up(names: list[str], variables: Any, of_the_module: dict[str, Any]) -> Any:
    """It reads only dictionaries, since a property could run any code."""
    value = variables[names[0]] if names[0] in variables else of_the_module.get(names[0])
    for name in names[1:]:
        try:
            value = object.__getattribute__(value, "__dict__").get(name)
        except AttributeError:
            return None
    return value

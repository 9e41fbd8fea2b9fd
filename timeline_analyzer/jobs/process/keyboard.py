"""Hands what the user types on to a job. In a session of its own, mpirun will not read the terminal itself."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections.abc import Iterator

_POLL_S = 0.1


@contextlib.contextmanager
def job_input() -> Iterator[int | None]:
    """A descriptor for the job's standard input, or None where ours will do."""
    if not os.isatty(0):
        yield None
        return
    source, sink = os.pipe()
    done = threading.Event()
    threading.Thread(target=_copy, args=(sink, done), daemon=True).start()
    try:
        yield source
    finally:
        done.set()
        os.close(source)


def _copy(sink: int, done: threading.Event) -> None:
    with contextlib.suppress(OSError), open(sink, "wb", buffering=0) as pipe:
        while not done.is_set():
            if os.tcgetpgrp(0) != os.getpgrp():  # in the background, a read would stop this process
                done.wait(_POLL_S)
            elif select.select([0], [], [], _POLL_S)[0] and not done.is_set() and not pipe.write(os.read(0, 4096)):
                return

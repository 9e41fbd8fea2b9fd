"""Writes a job's output to the wrapper's own stream, on a thread of its own: that stream can block for ever."""

from __future__ import annotations

import os
import queue
import select
import threading
from collections.abc import Callable

# With more than this waiting, the job is made to wait, as it would be without us.
_MOST_WAITING = 8


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # another program left the terminal non-blocking
            select.select([], [descriptor], [])


class Terminal(threading.Thread):
    def __init__(self, descriptor: int, on_closed: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._descriptor, self._on_closed = descriptor, on_closed
        self._waiting: queue.Queue[bytes] = queue.Queue()
        self._has_written = threading.Event()
        self.is_closed = False  # its reader has gone
        self.start()

    def show(self, data: bytes, job_ended: threading.Event) -> None:
        self._waiting.put(data)
        while self._waiting.qsize() > _MOST_WAITING and not job_ended.is_set():
            self._has_written.wait(0.1)
            self._has_written.clear()

    @property
    def is_behind(self) -> bool:
        return self._waiting.unfinished_tasks > 0

    def run(self) -> None:
        while True:
            data = self._waiting.get()
            try:
                write_all(self._descriptor, data)
            except BrokenPipeError:
                if not self.is_closed:
                    self.is_closed = True
                    self._on_closed()
            except OSError:
                pass  # a full disk or a lost terminal does not stop a launcher either
            self._waiting.task_done()
            self._has_written.set()

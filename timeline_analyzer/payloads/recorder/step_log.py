"""Writes a rank's step times as they come, so that a killed rank keeps them."""

from __future__ import annotations

import json
import os
import re
import socket
import time
from typing import Any

# From this many steps on, one line of the log stands for all steps of a few seconds.
_MOST_LINES, _LINE_S = 10_000, 2


class StepLog:
    """One line of JSON for each step. `readers/pytorch/step_logs.py` reads it."""

    def __init__(self, torch: Any, folder: str) -> None:
        distributed = torch.distributed
        self.is_distributed = distributed.is_available() and distributed.is_initialized()
        rank, world = (distributed.get_rank(), distributed.get_world_size()) if self.is_distributed else (0, 1)
        self.backend = str(distributed.get_backend()) if self.is_distributed else None
        self.host = socket.gethostname()
        # A job that is restarted has new processes, and may give its ranks other hosts.
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"rank-{rank}.{self.host}.{os.getpid()}")
        self.stem = os.path.join(folder, name)
        self._file = open(self.stem + ".steps", "ab", buffering=0)  # noqa: SIM115
        self._count, self._seconds, self._ended = 0, 0.0, 0.0
        version = str(torch.__version__)
        self.write(
            "header", rank=rank, world=world, host=self.host, backend=self.backend, torch=version, time=time.time()
        )

    def write(self, kind: str, **fields: Any) -> None:
        self._file.write(json.dumps({"is": kind, **fields}).encode() + b"\n")

    def step(self, number: int, seconds: float, state: str) -> None:
        if state != "plain":
            self.write("steps", last=number, count=1, seconds=seconds, state=state, time=time.time())
            return
        if seconds >= _LINE_S:  # a pause gets a line of its own
            self.flush(number - 1)
        self._count, self._seconds = self._count + 1, self._seconds + seconds
        self._ended = time.time()
        if number < _MOST_LINES or self._seconds >= _LINE_S:
            self.flush(number)

    def flush(self, number: int) -> None:
        if self._count:
            self.write("steps", last=number, count=self._count, seconds=self._seconds, state="plain", time=self._ended)
        self._count, self._seconds = 0, 0.0

    def close(self) -> None:
        self._file.close()

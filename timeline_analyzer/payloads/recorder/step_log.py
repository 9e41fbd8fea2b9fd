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
# Beside rows of phases, which hold the latest steps, a line may stand for this share of the job's age.
_AGE_SHARE = 1 / 500


class StepLog:
    """One line of JSON for each step. `readers/pytorch/step_logs.py` reads it."""

    def __init__(self, torch: Any, folder: str) -> None:
        distributed = torch.distributed
        self.is_distributed = distributed.is_available() and distributed.is_initialized()
        rank, world = (distributed.get_rank(), distributed.get_world_size()) if self.is_distributed else (0, 1)
        self.rank, self.world = rank, world
        self.backend = str(distributed.get_backend()) if self.is_distributed else None
        self.host = socket.gethostname()
        # A job that is restarted has new processes, and may give its ranks other hosts.
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"rank-{rank}.{self.host}.{os.getpid()}")
        self.stem = os.path.join(folder, name)
        self._file = open(self.stem + ".steps", "ab", buffering=0)  # noqa: SIM115
        self._count, self._seconds, self._ended = 0, 0.0, 0.0
        self._began = time.time()
        version = str(torch.__version__)
        self.write(
            "header", rank=rank, world=world, host=self.host, backend=self.backend, torch=version, time=time.time()
        )

    def write(self, kind: str, **fields: Any) -> None:
        self._file.write(json.dumps({"is": kind, **fields}).encode() + b"\n")

    def step(self, number: int, seconds: float, state: str, has_phases: bool) -> None:
        now = time.time()
        line_s = max(_LINE_S, _AGE_SHARE * (now - self._began)) if has_phases else _LINE_S
        if state != "plain" or seconds >= line_s:  # a pause gets a line of its own
            self.flush(number - 1)
        if state != "plain":
            self._write_steps(number, 1, seconds, state, now)
            return
        self._count, self._seconds, self._ended = self._count + 1, self._seconds + seconds, now
        if number < _MOST_LINES or self._seconds >= line_s:
            self.flush(number)

    def flush(self, number: int) -> None:
        if self._count:
            self._write_steps(number, self._count, self._seconds, "plain", self._ended)
        self._count, self._seconds = 0, 0.0

    def _write_steps(self, last: int, count: int, seconds: float, state: str, ended: float) -> None:
        """The json module would take several times as long."""
        figures = f'"last": {last}, "count": {count}, "seconds": {seconds:.7f}, "state": "{state}", "time": {ended:.6f}'
        self._file.write(f'{{"is": "steps", {figures}}}\n'.encode())

    def close(self) -> None:
        self._file.close()

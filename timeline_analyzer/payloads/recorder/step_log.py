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
# Those rows are written at once. So after the first steps, the lines are written together, which is cheaper.
_PROMPT_STEPS, _WRITING_S = 100, 0.8
_STEPS_LINE = '{"is": "steps", "last": %d, "count": %d, "seconds": %.7f, "state": "%s", "time": %.6f}\n'


class StepLog:
    """One line of JSON for each step. `readers/pytorch/step_logs.py` reads it."""

    def __init__(self, folder: str, rank: int, world: int, backend: str | None, torch: str | None) -> None:
        """`torch` is its release. A job with no backend is not distributed."""
        self.rank, self.world, self.backend, self.is_distributed = rank, world, backend, backend is not None
        self.host = socket.gethostname()
        # A job that is restarted has new processes, and may give its ranks other hosts.
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", f"rank-{rank}.{self.host}.{os.getpid()}")
        self.stem = os.path.join(folder, name)
        self._file = open(self.stem + ".steps", "ab", buffering=0)  # noqa: SIM115
        self._count, self._seconds, self._ended, self._last = 0, 0.0, 0.0, 0
        self._began, self._written = time.time(), 0.0
        self._lines: list[tuple[int, int, float, str, float]] = []  # that are not written yet
        self.write("header", rank=rank, world=world, host=self.host, backend=backend, torch=torch, time=time.time())

    @classmethod
    def of_pytorch(cls, torch: Any, folder: str) -> StepLog:
        distributed, release = torch.distributed, str(torch.__version__)
        if not distributed.is_available() or not distributed.is_initialized():
            return cls(folder, 0, 1, None, release)
        return cls(
            folder, distributed.get_rank(), distributed.get_world_size(), str(distributed.get_backend()), release
        )

    def write(self, kind: str, **fields: Any) -> None:
        self._write_the_lines()
        self._file.write(json.dumps({"is": kind, **fields}).encode() + b"\n")

    def step(self, number: int, seconds: float, state: str, has_phases: bool, ended: float | None = None) -> None:
        now = ended or time.time()
        line_s = max(_LINE_S, _AGE_SHARE * (now - self._began)) if has_phases else _LINE_S
        if state != "plain" or seconds >= line_s:  # a pause gets a line of its own
            self._end_the_line(self._last)
        if state != "plain":
            self._lines.append((number, 1, seconds, state, now))
        else:
            self._count, self._seconds, self._ended = self._count + 1, self._seconds + seconds, now
            self._last = number
            if number < _MOST_LINES or self._seconds >= line_s:
                self._end_the_line(number)
        if not has_phases or number < _PROMPT_STEPS or not 0 <= now - self._written < _WRITING_S:
            self._write_the_lines()
            self._written = now

    def close(self, number: int) -> None:
        self._end_the_line(number)
        self._write_the_lines()
        self._file.close()

    def _end_the_line(self, number: int) -> None:
        if self._count:
            self._lines.append((number, self._count, self._seconds, "plain", self._ended))
        self._count, self._seconds = 0, 0.0

    def _write_the_lines(self) -> None:
        lines, self._lines = self._lines, []
        if lines:
            self._file.write("".join(_STEPS_LINE % line for line in lines).encode())

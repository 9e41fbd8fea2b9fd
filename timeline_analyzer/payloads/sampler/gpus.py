"""Each NVIDIA GPU's clock, throttling and PCIe link. An idle GPU lowers them all, so only time under load counts."""

from __future__ import annotations

import collections
import contextlib
import os
import pty
import shutil
import subprocess
import time
from typing import Any

# Driver 535 renamed the throttle reasons, and still takes this name.
_FIELDS = (
    *("index", "uuid", "utilization.gpu", "clocks.sm", "clocks_throttle_reasons.active"),
    *("pcie.link.gen.current", "pcie.link.gen.max", "pcie.link.width.current", "pcie.link.width.max"),
)
_CSV = "--format=csv,noheader,nounits"
_LOADED_PERCENT = 50
# NVML's bits. A hardware slowdown (0x8) is set beside its own reason: heat (0x40) or the power brake (0x80).
_THROTTLES = {"power_cap_s": 0x4, "hardware_slowdown_s": 0x8 | 0x80, "heat_s": 0x20 | 0x40}
_OWNERS_EVERY_S, _OWNERS_LIMIT_S = 120, 5


class Gpus:
    """One nvidia-smi prints a row for each GPU in each second. Starting it anew would cost far more."""

    def __init__(self) -> None:
        self._totals: dict[str, Any] = collections.defaultdict(collections.Counter)
        self._indices: dict[str, str] = {}
        self._text, self._owners_asked = b"", time.monotonic() - _OWNERS_EVERY_S
        self._process: subprocess.Popen[bytes] | None = None
        self._of_process: dict[int, str] = {}
        self._loads: dict[str, int] = {}
        if shutil.which("nvidia-smi"):
            with contextlib.suppress(OSError):
                self._start()

    def _start(self) -> None:
        self._terminal, its_end = pty.openpty()  # into a pipe, it would hold its rows back
        command = ["nvidia-smi", "--query-gpu=" + ",".join(_FIELDS), _CSV, "-l", "1"]
        self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=its_end, stderr=subprocess.DEVNULL)
        os.close(its_end)
        os.set_blocking(self._terminal, False)

    def sample(self) -> dict[str, dict[str, float]]:
        if self._process:
            with contextlib.suppress(OSError):  # nothing new, or it has ended
                self._text += os.read(self._terminal, 1 << 16)
            *rows, self._text = self._text.split(b"\n")
            for row in rows:
                self.count(row.decode(errors="replace"))
        return {index: dict(totals) for index, totals in self._totals.items()}

    @property
    def is_loaded(self) -> bool:
        """Whether any GPU was at work in its latest row."""
        return any(self._loads.values())

    def count(self, row: str) -> None:
        cells = [cell.strip() for cell in row.split(",")]
        if len(cells) != len(_FIELDS) or not cells[0].isdecimal():
            return
        self._indices[cells[1]] = cells[0]
        load, clock, reasons, generation, best_generation, lanes, best_lanes = map(_number, cells[2:])
        totals = self._totals[cells[0]]
        totals["seconds"] += 1
        self._loads[cells[0]] = load
        if load < _LOADED_PERCENT:
            return
        totals["loaded_s"] += 1
        totals["mhz_s"] += clock
        totals["gen1_s"] += generation == 1 and best_generation > 1
        totals["narrow_s"] += 0 < lanes < best_lanes
        for name, bits in _THROTTLES.items():
            totals[name] += bool(reasons & bits)

    def of_process(self) -> dict[int, str]:
        """The GPU on which each process holds most memory. A rank can have a small context on GPU 0 as well."""
        is_loaded = any(totals["loaded_s"] for totals in self._totals.values())
        if is_loaded and time.monotonic() - self._owners_asked >= _OWNERS_EVERY_S:
            self._owners_asked = time.monotonic()
            with contextlib.suppress(OSError, ValueError, subprocess.SubprocessError):
                command = ["nvidia-smi", "--query-compute-apps=pid,gpu_uuid,used_memory", _CSV]
                text = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, timeout=_OWNERS_LIMIT_S)
                rows = sorted((row.split(", ") for row in text.splitlines()), key=lambda row: _number(row[-1]))
                self._of_process = {int(pid): self._indices[uuid] for pid, uuid, _ in rows if uuid in self._indices}
        return self._of_process

    def close(self) -> None:
        if self._process:
            self._process.kill()


def _number(cell: str) -> int:
    """0 for `[N/A]` and `[Not Supported]`."""
    try:
        return int(cell, 0)
    except ValueError:
        return 0

"""Reports on this host about once a second, for as long as the job has a process here.

It only reads, and judges nothing. Its one argument is its order, as JSON. `jobs/monitor.py` writes that.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import random
import re
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from ..probe import emit, host_name
from .activity import Activity
from .cores import Cores
from .gpus import Gpus
from .network import Interfaces, rated_gbit_s, sample_ports
from .processes import JobProcesses

_INTERVAL_S, _POLL_S = 1.0, 0.2
# On a host with very many threads or connections, samples come less often, so that they take only this share of a core.
_CPU_SHARE = 0.007
# A job's container can take this long to start.
_PATIENCE_S = 60
_MOST_STEP_BYTES = 1 << 18


def _ticks(job: JobProcesses) -> Iterator[float]:
    """Gives the time since the sample before. The intervals vary, so that they cannot keep in step with the job."""
    began = last = time.monotonic()
    while not job.is_running():
        if time.monotonic() - began > _PATIENCE_S:
            return
        time.sleep(_INTERVAL_S)
    while True:
        now, cpu_s = time.monotonic(), time.process_time()
        yield now - last
        last = now
        interval_s = max(_INTERVAL_S, (time.process_time() - cpu_s) / _CPU_SHARE) * random.uniform(0.8, 1.2)
        while time.monotonic() < now + interval_s:
            time.sleep(max(min(_POLL_S, now + interval_s - time.monotonic()), 0))
            if not job.is_running():
                return


class _StepLogs:
    """What the PyTorch recorder writes on this host. A file's name gives a rank's process."""

    def __init__(self, folder: str | None) -> None:
        self._pattern = folder and os.path.join(glob.escape(folder), "rank-*.steps")
        host = re.escape(re.sub(r"[^A-Za-z0-9_.-]", "_", host_name()))
        self._name = re.compile(rf"rank-(\d+)\.{host}\.(\d+)\.steps$")
        self._sent: dict[str, int] = {}
        self.ranks: dict[int, int] = {}

    def forward_rank_0(self) -> None:
        for path in glob.glob(self._pattern) if self._pattern else []:
            found = self._name.search(path)
            if found:
                self.ranks[int(found[2])] = int(found[1])
            if found and found[1] == "0":
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    offset = file.seek(self._sent.get(path, 0))
                    text = file.read(_MOST_STEP_BYTES).decode("latin-1")
                    self._sent[path] = offset + len(text)
                    emit({"kind": "steps", "name": found[0], "offset": offset, "text": text}, pause_s=0)


def _brief(figures: Any) -> Any:
    """A counter that is left out is 0."""
    if isinstance(figures, dict):
        return {name: _brief(value) for name, value in figures.items() if value or isinstance(value, dict)}
    return round(figures, 3) if isinstance(figures, float) else figures


def _files(order: dict[str, Any]) -> dict[str, Any]:
    with contextlib.suppress(OSError):
        if order["timeline"] and os.path.getmtime(order["timeline"]) >= order["not_before"]:
            return {"has_timeline": True, "is_disk_full": not shutil.disk_usage(order["timeline"]).free}
    return {}


def main() -> None:
    order = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    job, logs = JobProcesses(order["marker"], order["run"]), _StepLogs(order["recorder"])
    cores, interfaces, gpus = Cores(), Interfaces(), Gpus()
    activity, rates = Activity(), rated_gbit_s()
    with contextlib.closing(gpus):
        for elapsed_s in _ticks(job):
            job.refresh()
            logs.forward_rank_0()
            ranks, owners = job.ranks(logs.ranks), gpus.of_process()
            sample = {
                "kind": "sample",
                "host": host_name(),
                "sampler": os.getpid(),
                **cores.sample(job.pids, ranks, elapsed_s),
                "interfaces": interfaces.sample(),
                "ports": sample_ports(),
                "rated_gbit_s": rates,
                "gpus": gpus.sample(),
                "gpu_of_rank": {str(rank): owners[pid] for rank, own in ranks.items() for pid in own if pid in owners},
                **_files(order),
                "is_idle": activity.is_idle(job.pids, elapsed_s) and not gpus.is_loaded,
                "own_s": time.process_time(),
                "time": time.time(),
            }
            emit(_brief(sample), pause_s=0)

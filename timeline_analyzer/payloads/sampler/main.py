"""Reports on this host about once a second, for as long as the job has a process here.

It only reads, and judges nothing. Its one argument is its order, as JSON. `jobs/process/monitor.py` writes that.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import shutil
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from ..probe import emit, host_name
from .activity import Activity
from .cores import Cores
from .examiner import Examiner
from .gpus import Gpus
from .network import Interfaces, discarded_packets, rated_gbit_s, sample_ports
from .peers import Peers
from .processes import JobProcesses
from .recent_rows import RecentRows
from .step_logs import StepLogs

_INTERVAL_S, _POLL_S = 1.0, 0.2
# On a host with very many threads or connections, samples come less often, so that they take only this share of a core.
_CPU_SHARE = 0.007
# A job's container can take this long to start.
_PATIENCE_S = 60


def _ticks(job: JobProcesses, peers: Peers) -> Iterator[float]:
    """Gives the time since the sample before. The intervals vary, so that they cannot keep in step with the job."""
    began = last = time.monotonic()
    while not job.is_running():
        if time.monotonic() - began > _PATIENCE_S:
            return
        time.sleep(_INTERVAL_S)
    while True:
        now, cpu_s = time.monotonic(), time.thread_time()
        yield now - last
        last = now
        interval_s = max(_INTERVAL_S, (time.thread_time() - cpu_s) / _CPU_SHARE) * random.uniform(0.8, 1.2)
        while time.monotonic() < now + interval_s:
            peers.poll_for(max(min(_POLL_S, now + interval_s - time.monotonic()), 0))
            if not job.is_running():
                return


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


def _examiner(order: dict[str, Any]) -> Examiner | None:
    with contextlib.suppress(OSError):
        if order["answers"]:
            examiner = Examiner(order["answers"], order["unheard"], order["py_spy"])
            examiner.start()
            return examiner
    return None


def main() -> None:
    order = json.loads(sys.argv[1])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    job, logs = JobProcesses(order["marker"], order["run"]), StepLogs(order["recorder"])
    cores, interfaces, gpus = Cores(), Interfaces(), Gpus()
    activity, rates, rows = Activity(), rated_gbit_s(), RecentRows()
    examiner = _examiner(order)
    with contextlib.closing(gpus):
        for elapsed_s in _ticks(job, interfaces.peers):
            job.refresh()
            logs.refresh()
            ranks, owners = (
                job.ranks({**logs.ranks, **(examiner.ranks_by_torch if examiner else {})}),
                gpus.of_process(),
            )
            if examiner:
                examiner.follow(job.pids, ranks)
            is_idle = activity.is_idle(job.pids, elapsed_s, examiner.own_threads if examiner else None)
            sample = {
                "kind": "sample",
                "host": host_name(),
                "sampler": os.getpid(),
                **cores.sample(job.pids, ranks, elapsed_s),
                "interfaces": interfaces.sample(elapsed_s),
                "addresses": interfaces.addresses,
                "peers": interfaces.peers.totals,
                "discarded": discarded_packets(),
                "ports": sample_ports(),
                "rated_gbit_s": rates,
                "gpus": gpus.sample(),
                "gpu_of_rank": {str(rank): owners[pid] for rank, own in ranks.items() for pid in own if pid in owners},
                **_files(order),
                "has_step_times": 0 in logs.ranks.values(),
                "traces": logs.count_traces(),
                "rows": rows.new_rows(logs.stems.values()) if order["sends_rows"] else "",
                "is_idle": is_idle and not gpus.is_loaded,
                "motion": examiner.motion if examiner else {},
                "own_s": time.process_time(),
                "time": time.time(),
            }
            emit(_brief(sample), pause_s=0)
    if examiner:
        examiner.report_the_end()

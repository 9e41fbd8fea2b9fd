"""Three ways to keep a growing timeline small, tried on real Horovod. Run it after `make test` has built that."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.real_hosts import AS_ROOT, JOBS, STACK
from timeline_analyzer.payloads.sampler.tail import Puncher, Tail

STEPS, LIMIT_BYTES = 600, 1_000_000
Job = subprocess.Popen[bytes]


def start(timeline: Path) -> Job:
    mpirun = ["mpirun", "-np", "2", "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
    command = [
        *mpirun,
        STACK / "python",
        JOBS / "train_long.py",
        "tensors=40",
        "kilobytes=40",
        "sleep_ms=1",
        f"steps={STEPS}",
    ]
    env = os.environ | AS_ROOT | {"HOROVOD_TIMELINE": str(timeline)}
    return subprocess.Popen(command, cwd=timeline.parent, env=env, stderr=subprocess.DEVNULL)


def _once_it_grows(timeline: Path) -> Job:
    job = start(timeline)
    while not timeline.exists() or not timeline.stat().st_size:
        time.sleep(0.05)
    return job


def punch_holes(timeline: Path) -> str:
    job, tail, read_bytes, most_bytes = _once_it_grows(timeline), Tail(str(timeline)), 0, 0
    Puncher(str(timeline), tail, LIMIT_BYTES).start()
    while job.poll() is None or tail.offset < timeline.stat().st_size - 1:
        read_bytes += len(tail.read()[1])
        most_bytes = max(most_bytes, timeline.stat().st_blocks * 512)
        time.sleep(0.01)
    return _outcome(job, timeline.stat().st_size, read_bytes + 1, most_bytes)


def truncate(timeline: Path) -> str:
    """Horovod keeps its offset, so the file is sparse afterwards."""
    job, read_bytes, most_bytes, end = _once_it_grows(timeline), 0, 0, 0
    with timeline.open("r+b", buffering=0) as file:
        while job.poll() is None or timeline.stat().st_size:
            most_bytes = max(most_bytes, timeline.stat().st_blocks * 512)
            data = file.read()
            read_bytes, end = read_bytes + len(data) - data.count(0), file.tell()
            file.truncate(0)
            time.sleep(0.01)
    return _outcome(job, end, read_bytes, most_bytes)


def use_a_pipe(timeline: Path) -> str:
    os.mkfifo(timeline)
    job = start(timeline)
    with timeline.open("rb") as pipe:
        read_bytes = len(pipe.read())
    return f"the job's status is {job.wait()}; {read_bytes:,} bytes arrived"


def _outcome(job: Job, written: int, read: int, most: int) -> str:
    return f"the job's status is {job.wait()}; {written - read:,} of {written:,} bytes lost; at most {most:,} on disk"


def main() -> None:
    ways: list[Callable[[Path], str]] = [punch_holes, truncate, use_a_pipe]
    for way in ways:
        with tempfile.TemporaryDirectory() as folder:
            print(f"{way.__name__}: {way(Path(folder, 'timeline.json'))}", flush=True)


if __name__ == "__main__":
    main()

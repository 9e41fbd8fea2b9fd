"""`make bench`: times whole processes and takes their peak memory. It needs 3 GB of temporary disk and of memory."""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import inputs

TOOL = str(Path(sys.executable).with_name("hvd-timeline"))
ORJSON = [sys.executable, "-c", "import orjson, os, sys; orjson.loads(open(sys.argv[1], 'rb').read()); os._exit(0)"]
# Through a pipe, because grep stops at its first match when its output is /dev/null.
GREP = ["sh", "-c", "grep -c -E 'via.NET|Using.network|WARN' \"$0\" | cat"]


def once(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def measure(commands: dict[str, list[str]], repeats: int) -> list[float]:
    """The commands take turns, so that drift falls on all alike. Prints and returns the medians."""
    rounds = [[once(command) for command in commands.values()] for _ in range(repeats)]
    medians = []
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        medians.append(statistics.median(seconds for seconds, _ in runs))
        print(f"{name:<52}{medians[-1]:7.2f} s{max(peak for _, peak in runs):7.0f} MiB", flush=True)
    return medians


def main(folder: Path, real_log: Path | None) -> None:
    path = folder / "input"
    analyze = [TOOL, "analyze", str(path)]

    def write(parts: Iterable[str]) -> str:
        with path.open("w") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())  # or the disk's work would fall into the measurement
        return f"{path.stat().st_size / 1e6:,.0f} MB"

    measure({"--help": [TOOL, "--help"], "a sample": [TOOL, "analyze", str(inputs.SAMPLES / "tcp-fallback")]}, 5)
    for sample in ("queue-stall-emulated", "slow-link"):
        size = write(inputs.enlarged(sample, 300e6))
        ours, theirs = measure({f"{sample}, {size}": analyze, "  orjson.loads alone": [*ORJSON, str(path)]}, 5)
        print(f"  {theirs / ours:.1f} times as fast")
    [larger] = measure({f"slow-link, {write(inputs.enlarged('slow-link', 3e9))}": analyze}, 3)
    print(f"  {larger / ours:.1f} times as long")
    for count in (100_000, 1_000_000):
        measure({f"{count:,} tensor names, {write(inputs.distinct_names(count))}": analyze}, 1)
    for steps in (10, 100):
        measure({f"1,024 ranks' ticks, {write(inputs.many_ranks(steps))}": analyze}, 1)
    read_log = [TOOL, "analyze", "--log", str(path)]
    logs = {"a synthetic NCCL log": inputs.nccl_log}
    if real_log:
        logs["a real NCCL log"] = partial(inputs.enlarged_nccl_log, real_log)
    for (kind, log_of), bytes_of_log in itertools.product(logs.items(), (2e8, 1e9)):
        ours, theirs = measure({f"{kind}, {write(log_of(bytes_of_log))}": read_log, "  grep": [*GREP, str(path)]}, 5)
        print(f"  {ours / theirs:.1f} times as long")
    for bytes_of_log in (1e8, 1e9):
        measure({f"a training log, {write(inputs.long_log(bytes_of_log))}": read_log}, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="hvd-timeline-bench-") as name:
        main(Path(name), Path(sys.argv[1]) if sys.argv[1:] else None)

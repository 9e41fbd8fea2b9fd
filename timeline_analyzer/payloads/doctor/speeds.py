"""Measures a host's CPU, its memory and its GPUs. The figures serve only to compare hosts of one kind."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import json
import mmap
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..probe import host_name, read

# A CPU limit acts in periods of 0.1 s, so a test must span several.
_TEST_S = 0.3
_HASHED_BYTES = 1 << 18
# Far more than the CPU's caches hold.
_MEMORY_BYTES, _MOST_COPYING_THREADS = 256 << 20, 32
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_GPU_TESTS_S = 180

# It runs in a process of its own, so that a broken GPU or driver costs only these figures.
_GPU_TESTS = """
import json, time, torch

def rate(work, amount):
    '''The first pass lets the clocks rise.'''
    for _ in range(2):
        began, count = time.perf_counter(), 0
        while time.perf_counter() - began < 0.3:
            for _ in range(4):
                work()
            torch.cuda.synchronize()
            count += 4
    return count * amount / (time.perf_counter() - began)

for gpu in range(torch.cuda.device_count()):
    report = {"gpu": gpu}
    try:
        torch.cuda.set_device(gpu)
        report["model"] = torch.cuda.get_device_name(gpu)
        matrix = torch.randn(4096, 4096, dtype=torch.float16, device="cuda")
        report["gpu-compute"] = rate(lambda: matrix @ matrix, 2 * 4096**3 / 1e12)
        pinned = torch.empty_like(matrix, device="cpu").pin_memory()
        report["gpu-copy"] = rate(lambda: matrix.copy_(pinned, non_blocking=True), 2 * 4096**2 / 1e9)
    except RuntimeError as error:
        report["problem"] = str(error).splitlines()[0][:200]
    print(json.dumps(report), flush=True)
"""


def measure_speeds(with_gpus: bool = True) -> list[dict[str, Any]]:
    """Each figure has the `model` of what it measured. Only figures of one test and model can be compared."""
    cores, cpu = len(os.sched_getaffinity(0)), f"{_cpu_model()}, {os.cpu_count()} CPUs"
    block, all_cores = bytes(_HASHED_BYTES), f"{cpu}, of which a rank has {cores}"

    def hash_a_block() -> int:
        hashlib.blake2b(block)  # it is the same code in every Python, and lets other threads run
        return len(block)

    figures = [("core", cpu, _gb_s([hash_a_block]))]
    if cores > 1:
        figures.append(("all-cores", all_cores, _gb_s([hash_a_block] * cores)))
    with contextlib.suppress(OSError):  # a limit on memory
        figures.append(("memory", all_cores, _memory_gb_s(min(cores, _MOST_COPYING_THREADS))))
    speeds = [{"test": test, "gpu": None, "model": model, "value": value} for test, model, value in figures]
    return [{"kind": "speed", "host": host_name(), **speed} for speed in speeds + (_gpu_speeds() if with_gpus else [])]


def _cpu_model() -> str:
    found = re.search(r"^(?:model name|CPU part|cpu)\s*: (.+)", read("/proc/cpuinfo") or "", re.MULTILINE)
    return " ".join(found[1].split()) if found else os.uname().machine


def _gb_s(tasks: Sequence[Callable[[], int]]) -> float:
    """Each task is repeated in a thread of its own, and returns its bytes."""
    done, began = [0] * len(tasks), time.perf_counter()

    def repeat(number: int) -> None:
        while time.perf_counter() - began < _TEST_S:
            done[number] += tasks[number]()

    threads = [threading.Thread(target=repeat, args=(number,)) for number in range(len(tasks))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return sum(done) / (time.perf_counter() - began) / 1e9


def _memory_gb_s(threads: int) -> float:
    memory = mmap.mmap(-1, _MEMORY_BYTES, mmap.MAP_PRIVATE)
    start, half = ctypes.addressof(ctypes.c_char.from_buffer(memory)), _MEMORY_BYTES // threads // 2
    ctypes.memset(start, 1, _MEMORY_BYTES)

    def copier(address: int) -> Callable[[], int]:
        def copy() -> int:
            ctypes.memmove(address, address + half, half)
            return half

        return copy

    with memory:
        return _gb_s([copier(start + 2 * half * number) for number in range(threads)])


def _gpu_speeds() -> list[dict[str, Any]]:
    """None are found without PyTorch. A GPU that fails has a `problem`, and no `value`."""
    if not any(map(os.path.exists, _GPU_DEVICES)):
        return []
    command = [sys.executable, "-c", _GPU_TESTS]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_GPU_TESTS_S, cwd="/")
        output, failure = done.stdout, f"the test died of signal {-done.returncode}" if done.returncode < 0 else None
    except subprocess.TimeoutExpired as error:
        output, failure = error.stdout or b"", f"the test did not end in {_GPU_TESTS_S} s"
    reports = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"gpu"')]
    if failure:
        reports.append({"gpu": len(reports), "problem": failure})
    speeds = []
    for report in reports:
        gpu = {"gpu": report["gpu"], "model": report.get("model", "unknown")}
        speeds += [
            {"test": test, **gpu, "value": report[test]} for test in ("gpu-compute", "gpu-copy") if test in report
        ]
        if "problem" in report:
            speeds.append({"test": "gpu-compute", **gpu, "value": None, "problem": report["problem"]})
    return speeds

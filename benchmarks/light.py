"""`make bench`, for the light recorder: what it adds to a step, and to a collective.

A bare rank and a recorded one take turns, step by step, so that both meet the same state of the machine.
Each figure is the median difference of such pairs of steps. Several pairs of processes give its range.
"""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from tests.real_hosts import TORCH
from timeline_analyzer.jobs.remote.recorder import RecorderOrder, install_here

PAIRS_OF_PROCESSES, WARM_UP_STEPS, COLLECTIVES = 5, 10, 100


def added_us(compute_ms: float, collectives: int, steps: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        install_here(RecorderOrder(folder, None, answers=True, may_profile=True))
        command = [TORCH / "python", Path(__file__).with_name("light_job.py"), str(compute_ms), str(collectives)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
        with (
            subprocess.Popen(command, **pipes) as bare,
            subprocess.Popen(command, env={**os.environ, "PYTHONPATH": folder}, **pipes) as recorded,
        ):
            differences = []
            for step in range(WARM_UP_STEPS + steps):
                seconds = {rank: one_step(rank) for rank in ((bare, recorded) if step % 2 else (recorded, bare))}
                differences.append(seconds[recorded] - seconds[bare])
        assert any(path.stat().st_size for path in Path(folder).glob("out/*.phases")), "the recorder was not on"
    return 1e6 * median(differences[WARM_UP_STEPS:])


def one_step(rank: subprocess.Popen) -> float:
    print(file=rank.stdin, flush=True)
    return float(rank.stdout.readline())


def in_words(figures_us: list[float]) -> str:
    return f"{median(figures_us):.1f} µs ({min(figures_us):.1f} to {max(figures_us):.1f})"


def main() -> None:
    pairs = range(PAIRS_OF_PROCESSES)
    warm_us = [added_us(0, 0, 1000) for _ in pairs]
    print(f"a step with no compute: {in_words(warm_us)}")
    cold_us = [added_us(100, 0, 50) for _ in pairs]
    print(f"a step of 100 ms, which empties the caches: {in_words(cold_us)}, or {median(cold_us) / 1e5:.2%}")
    each_us = [(added_us(0, COLLECTIVES, 200) - median(warm_us)) / COLLECTIVES for _ in pairs]
    print(f"a collective: {in_words(each_us)}")


if __name__ == "__main__":
    main()

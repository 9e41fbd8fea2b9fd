"""`make bench`, for the recorder: the memory and the pause that the profiled steps cost one real PyTorch rank."""

from __future__ import annotations

import os
import subprocess
import tempfile
from pathlib import Path

from tests.real_hosts import JOBS, TOOL, TORCH
from timeline_analyzer import analyze

JOB = [TORCH / "torchrun", "--standalone", JOBS / "train_ddp.py", "steps=30"]
LOADS = {
    "4,000 operators a step": "operators=4000",
    "15,000 operators a step": "operators=15000",
    "40,000 operators a step": "operators=40000",
    "100,000 operators a step": "operators=100000",
    "one step with 2,000,000": "burst=2000000",
}


def growth_mb(*command: object) -> float:
    """By the rank's own peak of resident memory."""
    out = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    return int(out.partition("growth ")[2].split()[0]) / 1e6


def main() -> None:
    for name, option in LOADS.items():
        with tempfile.TemporaryDirectory() as folder:
            run = Path(folder, "run")
            added_mb = growth_mb(TOOL, "run", "--out", run, "--", *JOB, option) - growth_mb(*JOB, option)
            counted = analyze(os.fspath(run)).recorder
            trace = "written" if any(run.glob("traces/*.json.gz")) else "dropped"
            print(f"{name}: {added_mb:.0f} MB more, a pause of {counted.pause_ms / 1e3:.1f} s, trace {trace}")


if __name__ == "__main__":
    main()

"""Starts the jobs of `jobs/hang_*.py` under the wrapper, and reads what it stores."""

import contextlib
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from .real_hosts import AS_ROOT, JOBS, STACK, TOOL, TORCH, spare_cores, wait_until

# Only there to keep a broken test from hanging.
LIMIT_S = 400


def under_torchrun(fault):
    return [TORCH / "torchrun", "--standalone", "--nproc-per-node=4", JOBS / "hang_ddp.py", fault]


def under_mpirun(fault, program="hang_mpi.py"):
    sparing = ["--mca", "mpi_yield_when_idle", "1", "-x", f"LD_PRELOAD={spare_cores('-DEVERY_CALLER')}"]
    return ["mpirun", "-np", "4", "--oversubscribe", *sparing, STACK / "python", JOBS / program, fault]


def marked_line(program, mark):
    """The file and the number of the line that the program marks with this comment."""
    lines = (JOBS / program).read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if f"  # {mark}  " in f"{line}  "]
    return program, number


def own_line(stack, program):
    """Of a stack in JSON, the innermost frame in that program."""
    frame = [frame for frame in stack["frames"] if frame["file"].endswith(program)][-1]
    return program, frame["line"]


def stored_verdict(run):
    with contextlib.suppress(FileNotFoundError):
        return json.loads(Path(run, "hang.json").read_text())["verdict"]
    return None


def wait_for_a_verdict(run, **fields):
    wait_until(lambda: (stored_verdict(run) or {}).items() >= fields.items() and stored_verdict(run), LIMIT_S)
    return stored_verdict(run)


def findings_of(*runs):
    report = subprocess.run([TOOL, "analyze", *runs, "--format", "json"], capture_output=True, check=True)
    return json.loads(report.stdout)["findings"]


def hangs_in(findings):
    return [found for found in findings if found["id"] in ("stalled-rank", "no-progress")]


@contextlib.contextmanager
def wrapped_job(folder, command, *flags):
    """It is ended on leaving, if it still runs. All its output goes to `out`."""
    folder.mkdir(parents=True, exist_ok=True)
    argv = [TOOL, "run", "--out", "run", "--timeout", str(LIMIT_S), *flags, "--", *map(str, command)]
    with (folder / "out").open("w") as out:
        options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out, "env": os.environ | AS_ROOT}
        with subprocess.Popen(argv, cwd=folder, **options) as job:
            try:
                yield job
            finally:
                job.terminate()


@dataclass
class Stopped:
    code: int
    output: str
    run: Path


def stopped_when_hung(folder, commands):
    """Runs the commands side by side, since hung jobs mostly sleep."""

    def run(name):
        with wrapped_job(folder / name, commands[name], "--stop-if-hung", "1s") as job:
            return Stopped(job.wait(), (folder / name / "out").read_text(), folder / name / "run")

    with ThreadPoolExecutor(2) as pool:
        return dict(zip(commands, pool.map(run, commands), strict=True))

"""`make bench`, for hangs: the time to a verdict on real jobs, the responder's cost, and the dumps of 4,096 ranks.

usage: hangs.py [verdicts] [cost] [dumps]
"""

from __future__ import annotations

import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil
from reading import TOOL, measure

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.hanging_jobs import stored_verdict, under_mpirun, under_torchrun, wait_for_a_verdict, wrapped_job
from tests.real_hosts import wait_until
from tests.synthetic_dumps import collective, dump

RANKS, ENTRIES, CULPRIT = 4096, 2000, 1234


def verdicts(folder: Path) -> None:
    jobs = {f"PyTorch, {fault}": under_torchrun(fault) for fault in ("blocked", "gil", "deadlock", "never-joined")}
    jobs |= {f"Horovod, {fault}": under_mpirun(fault, "hang_horovod.py") for fault in ("blocked", "spinning")}
    jobs |= {f"mpi4py, {fault}": under_mpirun(fault) for fault in ("blocked", "never-joined")}
    for name, command in jobs.items():
        with wrapped_job(folder / name, command):
            cause = wait_for_a_verdict(folder / name / "run")["cause"]
            print(f"{name}: {cause} after {time.time() - (folder / name / 'troubled').stat().st_mtime:.0f} s")


def _responder_s(rank: psutil.Process) -> float:
    tasks = Path(f"/proc/{rank.pid}/task").iterdir()
    own = next(task for task in tasks if (task / "comm").read_text() == "hvd-responder\n")
    return int((own / "schedstat").read_text().split()[0]) / 1e9


def cost(folder: Path) -> None:
    """The responder's thread holds the GIL for nearly all of its CPU time, so that is what a rank can lose."""
    for name, fault in (("a healthy job", "none"), ("a pause", "pauses")):
        with wrapped_job(folder / name, under_torchrun(fault)) as job:
            wait_until((folder / name / "troubled").exists)
            wait_until(lambda: fault == "none" or stored_verdict(folder / name / "run"))  # noqa: B023
            ranks = [own for own in psutil.Process(job.pid).children(recursive=True) if "LOCAL_RANK" in own.environ()]
            before = list(map(_responder_s, ranks))
            time.sleep(30)
            shares = [(_responder_s(rank) - start) / 30 for rank, start in zip(ranks, before, strict=True)]
            print(f"the responder in {name}: {statistics.median(shares):.3%} of the time, at most {max(shares):.3%}")


def dumps(folder: Path) -> None:
    """Each has a full buffer. The file of a waiting rank differs from the others only in its name."""
    groups = {0: list(range(RANKS))}
    finished = [collective(0, number, is_finished=True) for number in range(1, ENTRIES)]
    extras = {"input_dtypes": ["Float"], "output_dtypes": ["Float"], "timeout_ms": 600_000, "thread_name": "python"}
    entries = [entry | extras | {"record_id": place, "output_sizes": [[place]]} for place, entry in enumerate(finished)]
    waiting = pickle.dumps(dump(0, [*entries, collective(0, ENTRIES)], groups), 2)
    for rank in range(RANKS):
        (folder / f"trace_{rank}").write_bytes(
            pickle.dumps(dump(rank, entries, groups), 2) if rank == CULPRIT else waiting
        )
    measure({f"{RANKS:,} dumps of {len(waiting) / 1e3:.0f} kB": [TOOL, "analyze", str(folder)]}, 1)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("verdicts", "cost", "dumps"):
        with tempfile.TemporaryDirectory() as temporary:
            {"verdicts": verdicts, "cost": cost, "dumps": dumps}[part](Path(temporary))

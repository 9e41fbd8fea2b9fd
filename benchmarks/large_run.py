"""`make bench`, for a large and long job: a synthetic run folder with a wrapper on each host.

usage: large_run.py [HOSTS [HOURS]]

Each host has eight ranks, and a step takes a second. The default, 512 hosts and 12 hours, needs 2 GB of temporary disk.
"""

from __future__ import annotations

import gzip
import json
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from reading import TOOL, measure

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.synthetic_traces import GpuJob
from timeline_analyzer.payloads.recorder import rows

RANKS_OF_A_HOST, LATE_RANK, START_S = 8, 13, 1.79e9
# The recorder stores this many steps one by one, and later ones in lines that grow with the job's age.
SINGLE_STEPS, AGES_OF_A_LINE = 10_000, 500
# What a host's wrapper stores of its samples, at most.
SAMPLE_BYTES = 1_000_000


def lines_of(records: Iterable[dict]) -> bytes:
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def step_lines(seconds: int) -> Iterator[dict]:
    last = 1
    while last < seconds:
        count = 1 if last < SINGLE_STEPS else last // AGES_OF_A_LINE
        last, state = last + count, "profiled" if 6 <= last < 17 else "plain"
        yield {"is": "steps", "last": last, "count": count, "seconds": count, "state": state, "time": START_S + last}


def phase_files(folder: Path, world: int, seconds: int, is_late: bool) -> dict[str, bytes]:
    """By their endings. The recorder's own code writes them."""
    files, figures = rows.RowFiles(str(folder / "rows"), 0, world), [0.0] * rows.FIGURES
    figures[rows.FORWARD], figures[rows.BACKWARD] = 0.3, 0.5
    figures[rows.BACKWARD if is_late else rows.FIRST_WAIT] += 0.2
    for number in range(2, seconds):
        files.add(
            number, START_S + number, figures, rows.SAW_FORWARD | rows.SAW_BACKWARD | rows.PROFILED * (7 <= number < 18)
        )
    files.close()
    return {ending: gzip.compress((folder / f"rows{ending}").read_bytes()) for ending in (rows.HISTORY, rows.RECENT)}


def sample(host: str, ranks: range, second: int) -> dict:
    cores = {"cpu_s": 1.5 * second, "wait_s": 0.001 * second, "turns": 100 * second, "main_cpu_s": 0.9 * second}
    traffic = {"sent": 10**9 * second, "received": 10**9 * second, "packets": 10**6 * second}
    return {
        **{"host": host, "sampler": 1, "cores": 64, "time": START_S + second, "heard": START_S + second},
        "ranks": dict.fromkeys(ranks, cores),
        "ports": {f"mlx5_{number}/1": traffic for number in range(RANKS_OF_A_HOST)},
    }


def write(run: Path, hosts: int, seconds: int) -> None:
    world = hosts * RANKS_OF_A_HOST
    job = GpuJob(ranks=2, steps=12, forward_ms=300, backward_ms=500, late_rank=1, late_ms={"backward": 200})
    usual, late = (
        json.dumps(trace["traceEvents"]).replace('"Group size": 2', f'"Group size": {world}') for trace in job.traces()
    )
    usual_events, late_events = (gzip.compress(f"{events}}}".encode()) for events in (usual, late))
    steps = gzip.compress(lines_of(step_lines(seconds)))
    phases = {is_late: phase_files(run.parent, world, seconds, is_late) for is_late in (False, True)}
    for number in range(hosts):
        host, ranks = f"gpu{number:04}", range(number * RANKS_OF_A_HOST, (number + 1) * RANKS_OF_A_HOST)
        (traces := run / f"host-{host}" / "traces").mkdir(parents=True)
        record = {"format": 1, "id": host, "started": "", "command": ["torchrun"], "launcher": "torchrun"}
        record |= {"ranks": world, "host_count": hosts, "outcome": {"status": "exited", "exit_code": 0}}
        (traces.parent / "run.json").write_text(json.dumps(record))
        (traces.parent / "job.log").write_text("training\n")
        count = SAMPLE_BYTES // len(lines_of([sample(host, ranks, seconds)]))
        times = range(0, seconds, max(seconds // count, 1))
        (traces.parent / "samples.jsonl").write_bytes(lines_of(sample(host, ranks, second) for second in times))
        for rank in ranks:
            header = {"is": "header", "rank": rank, "world": world, "host": host, "torch": "2.5", "time": START_S}
            (traces / f"rank-{rank}.{host}.1.steps.gz").write_bytes(gzip.compress(lines_of([header])) + steps)
            for ending, content in phases[rank == LATE_RANK].items():
                (traces / f"rank-{rank}.{host}.1{ending}.gz").write_bytes(content)
            head = json.dumps({"distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world}})
            head = gzip.compress(f'{head[:-1]}, "traceEvents": '.encode())
            events = late_events if rank == LATE_RANK else usual_events
            (traces / f"rank-{rank}.{host}.1.json.gz").write_bytes(head + events)


def main(hosts: int = 512, hours: int = 12) -> None:
    with tempfile.TemporaryDirectory(prefix="hvd-timeline-bench-") as name:
        run, report = Path(name, "run"), Path(name, "report.json")
        write(run, hosts, 3600 * hours)
        command = ["sh", "-c", '"$0" analyze "$1" --format json >"$2"', TOOL, str(run), str(report)]
        measure({f"{hosts * RANKS_OF_A_HOST:,} ranks, {hours} hours": command}, 1)
        named = json.loads(report.read_text())["findings"][0]["ranks"]
    if named != [LATE_RANK]:
        sys.exit(f"rank {LATE_RANK} is late, but the report names {named}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

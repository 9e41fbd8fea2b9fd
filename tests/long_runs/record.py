"""Records the stored runs beside this file anew. It needs root and Horovod.

python -m tests.long_runs.record [NAME...]
"""

import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ..long_job import long_job, small_disk
from ..real_hosts import Hosts

HERE = Path(__file__).absolute().parent
# The rest of run.json, and the log, would name the paths of the machine.
_KEPT_FIELDS = ("format", "id", "started", "launcher", "hosts", "ranks", "outcome")


def packet_loss(hosts):
    with long_job(hosts, "sleep_ms=150") as job:
        onset = job.go_on(80)
        hosts.lose_packets(15)
        job.go_on(60)
        job.stop()
    return onset


def full_disk(hosts):
    disk = hosts.folder / f"disk-{hosts.a}"
    with small_disk(disk), long_job(hosts, "kilobytes=100", "sleep_ms=400") as job:
        onset = job.go_on(20)
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k"], capture_output=True)
        job.go_on(30)  # for longer than it takes to call a silence a hang
        job.stop()
    return onset


def store(folder, onset):
    folder.mkdir(exist_ok=True)
    for name in ("timeline.json", "samples.jsonl"):
        (folder / f"{name}.gz").write_bytes(gzip.compress(Path("run", name).read_bytes(), mtime=0))
    record = json.loads(Path("run/run.json").read_text())
    kept = {name: record[name] for name in _KEPT_FIELDS} | {"command": ["mpirun", "python", "train_long.py"]}
    (folder / "run.json").write_text(json.dumps(kept, indent=2) + "\n")
    (folder / "clock.txt").write_text(Path("clock.txt").read_text())
    (folder / "onset.txt").write_text(f"{onset}\n")


def main():
    jobs = {"packet-loss": packet_loss, "full-disk": full_disk}
    for name in sys.argv[1:] or jobs:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            hosts = Hosts(Path(folder))
            try:
                hosts.create()
                store(HERE / name, jobs[name](hosts))
            finally:
                hosts.remove()


if __name__ == "__main__":
    main()

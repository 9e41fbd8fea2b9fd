"""Real PyTorch ranks with the recorder on their path, and with no launcher. That saves seconds for each job."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from timeline_analyzer.jobs.remote.recorder import RecorderOrder, install_here
from timeline_analyzer.readers.pytorch.step_logs import read_step_logs

from .real_hosts import TORCH, need_torch


@dataclass
class Recorded:
    out: str  # rank 0's
    folder: Path

    @property
    def counted(self):
        return read_step_logs(sorted(self.folder.glob("out/*.steps")))[0]

    @property
    def traces(self):
        return sorted(self.folder.glob("out/*.json"))

    def printed(self, word):
        [line] = [line for line in self.out.splitlines() if line.startswith(f"{word} ")]
        return line.removeprefix(f"{word} ")


def record(hosts, folder, *program, ranks=2, env=None, change=None, **order):
    """`order` replaces entries of order.json, and `change` may alter the installed files."""
    need_torch()
    folder = Path(folder, "recorder")
    install_here(RecorderOrder(str(folder), (6, 18)))
    order_file = folder / "order.json"
    order_file.write_text(json.dumps(json.loads(order_file.read_text()) | order))
    if change:
        change(folder)
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29533", "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
    variables = meeting | {"PYTHONPATH": os.fspath(folder)} | (env or {})
    processes = [
        hosts.start(TORCH / "python", *program, env=variables | {"RANK": str(rank)}, stderr=subprocess.STDOUT)
        for rank in range(ranks)
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * ranks, "".join(outputs)
    return Recorded(outputs[0], folder)

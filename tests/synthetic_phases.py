"""A synthetic job for the light record. Its ranks are simulated, and the recorder's own code writes their rows."""

import json
from dataclasses import dataclass, field

import numpy as np

from timeline_analyzer.payloads.recorder import rows

EPOCH_S = 1_800_000_000.0
USUAL_MS = {rows.LOADER: 0.3, rows.BETWEEN: 0.2, rows.FORWARD: 30, rows.BACKWARD: 60, rows.OPTIMIZER: 5}
TRANSFER_MS = 2
DDP = rows.SAW_FORWARD | rows.SAW_BACKWARD


@dataclass
class Simulated:
    """`ms` has each step's, rank's and phase's own time. A test adds its fault there."""

    steps: int = 300
    ranks: int = 4
    noise: float = 0.01
    seed: int = 0
    flags: int = DDP
    libraries: tuple[str, ...] = ("ddp",)
    ms: np.ndarray = field(init=False)
    transfer_ms: np.ndarray = field(init=False)

    def __post_init__(self):
        self.draw = np.random.default_rng(self.seed)
        self.ms = np.zeros((self.steps, self.ranks, rows.FIRST_WAIT))
        for phase, usual_ms in USUAL_MS.items():
            self.ms[:, :, phase] = usual_ms * self.draw.lognormal(0, self.noise, (self.steps, self.ranks))
        self.transfer_ms = TRANSFER_MS * self.draw.lognormal(0, 0.1, self.steps)

    def _clock(self):
        """Each rank's wait in each step, and the time at which it ends that step."""
        after_ms = self.ms[:, :, rows.OPTIMIZER]
        before_ms = self.ms.sum(axis=2) - after_ms
        since_the_last_meeting_ms = before_ms + np.vstack([np.zeros(self.ranks), after_ms[:-1]])
        between_meetings_ms = since_the_last_meeting_ms.max(axis=1) + self.transfer_ms
        waits_ms = between_meetings_ms[:, None] - since_the_last_meeting_ms
        return waits_ms, between_meetings_ms.cumsum()[:, None] + after_ms

    def mean_ms(self, first=3, stop=None):
        """By the job's own clock."""
        ends_ms, stop = self._clock()[1].max(axis=1), stop or self.steps
        return (ends_ms[stop - 1] - ends_ms[first - 1]) / (stop - first)

    def cost_ms(self, first=3, stop=None):
        """Against its twin, which has the same noise and no fault."""
        twin = Simulated(self.steps, self.ranks, self.noise, self.seed)
        return self.mean_ms(first, stop) - twin.mean_ms(first, stop)

    def write(self, folder, killed_after=None):
        """`killed_after` maps a rank to its last step. Such a rank closes no file."""
        waits_ms, ends_ms = self._clock()
        counts = self.ms[:, :, [rows.GC, rows.CHECKPOINT, rows.EVALUATION]] > 0
        others = np.zeros((self.steps, self.ranks, rows.WAITS - 1))
        figures = np.concatenate([self.ms / 1e3, waits_ms[:, :, None] / 1e3, others, counts], axis=2)
        for rank in range(self.ranks):
            stem, ends_s = folder / f"rank-{rank}.node-{rank}.{100 + rank}", EPOCH_S + ends_ms[:, rank] / 1e3
            stop = (killed_after or {}).get(rank, self.steps)
            files = rows.RowFiles(str(stem), rank, self.ranks)
            for number, (ended_s, row) in enumerate(
                zip(ends_s[1:stop].tolist(), figures[1:stop, rank].tolist(), strict=True), 2
            ):
                files.add(number, ended_s, row, self.flags)
            if stop == self.steps:
                files.close()
            lines = self._log(rank, ends_s[:stop])
            (folder / f"{stem.name}.steps").write_text("".join(json.dumps(line) + "\n" for line in lines))
        (folder / "job.log").write_text("started\n")
        return folder

    def _log(self, rank, ends_s):
        header = {"rank": rank, "world": self.ranks, "host": f"node-{rank}", "backend": "gloo", "torch": "2.13"}
        yield {"is": "header", **header, "time": ends_s[0]}
        yield {"is": "libraries", "names": self.libraries}
        yield {"is": "group", "wait": 0, "name": "default_pg", "size": self.ranks}
        yield {"is": "place", "of": "checkpoint", "file": "/home/ada/train.py", "line": 91}
        figures = {"last": len(ends_s), "count": len(ends_s) - 1, "seconds": ends_s[-1] - ends_s[0]}
        yield {"is": "steps", **figures, "state": "plain", "time": ends_s[-1]}

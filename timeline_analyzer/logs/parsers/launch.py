"""What a log shows of a job's start: its launcher, its framework, its size, and the ranks that joined."""

from __future__ import annotations

import math
import re

from ..facts import Kind, LogFacts
from ..line import Line
from ..parser import Parser

# Where a log shows several, the first one here is the one that takes the job's settings.
LAUNCHER_SIGNS = {
    "accelerate": ("accelerate/commands/launch.py", "`accelerate launch`"),
    "deepspeed": ("[runner.py:", "[launch.py:", "deepspeed/launcher/"),
    "torchrun": (
        *("distributed/run.py", "distributed/launch.py", "distributed/elastic/"),
        *("torch.distributed.run", "torch.distributed.elastic", "torch.distributed.launch"),
    ),
    "horovodrun": ("horovod/runner/", "Horovod detected that one or more"),
    "mpirun_rsh": ("mpirun_rsh", ":mpispawn_"),
    "hydra": ("[proxy:0", "[mpiexec@", "BAD TERMINATION OF ONE", "MPI startup()"),
    "openmpi": ("mpirun noticed", "mpirun detected", "mpirun has exited", "prterun ", "ORTE ", "Open MPI"),
    "mvapich": (":mpi_rank_", "MVAPICH"),
    "srun": ("srun: ",),
}
_FRAMEWORK_SIGNS = {
    "horovod": ("horovod", "Horovod"),
    "pytorch": ("torch/distributed", "torch.distributed", "ProcessGroupNCCL", "GLOBAL_RANK: ", "[titan]", "timer.py:"),
}
# Lightning's, from each process.
_MEMBER = re.compile(r"GLOBAL_RANK: (\d{1,7}), MEMBER: \d+/(\d{1,7})")
_ALL_HAVE_JOINED = "processes registered"
# PyTorch's store counts the processes that have come.
_WORKERS = re.compile(r"\(world_size=(\d{1,7}), (?:worker_count|num_workers_joined)=(\d{1,7})")
# Megatron's, DeepSpeed's, fairseq's, MaxText's, accelerate's and torchtitan's.
_WORLD = re.compile(
    r"(?:using world size: |dist_world_size=|training on |Num_devices: |Num processes: )(\d{1,7})"
    r"(?![\d.]| (?!devices|GPUs|and)\w)"
)
_MESH = re.compile(r"-D device mesh with \[[^\]]*\], \[([\d, ]{1,60})\]")
_RANK_LOGS = re.compile(r"log directory set to: (\S+)|(?:error_file|reply file to): (\S+)/attempt_\d+/\d+/error\.json")
_OF_THE_START = (
    *("GLOBAL_RANK: ", _ALL_HAVE_JOINED, "(world_size=", "log directory set to", "/error.json"),
    *("using world size", "dist_world_size=", "training on ", "Num_devices", "Num processes", "-D device mesh"),
)


class LaunchParser(Parser):
    def __init__(self, facts: LogFacts) -> None:
        super().__init__(facts)
        self._signs = [(Kind.LAUNCHER, *entry) for entry in LAUNCHER_SIGNS.items()]
        self._signs += [(Kind.FRAMEWORK, *entry) for entry in _FRAMEWORK_SIGNS.items()]
        self._members: set[str] = set()
        self._choose_words()

    def _choose_words(self) -> None:
        self.words = (*_OF_THE_START, *(word for *_, words in self._signs for word in words))

    def read(self, line: Line) -> None:
        text, note = line.text, self.facts.note
        for sign in [sign for sign in self._signs if any(word in text for word in sign[2])]:
            note(sign[0], line, value=sign[1])
            self._signs.remove(sign)
            self._choose_words()
        if member := _MEMBER.search(text):
            place = f"{member[1]}/{member[2]}"
            note(Kind.MEMBER_AGAIN if place in self._members else Kind.MEMBER, line, value=place)
            note(Kind.STATED_WORLD, line, value=member[2])
            self._members.add(place)
        elif _ALL_HAVE_JOINED in text:
            note(Kind.ALL_JOINED, line)
        elif (workers := _WORKERS.search(text)) and int(workers[2]) > int(workers[1]):
            note(Kind.TOO_MANY_WORKERS, line, value=f"{workers[2]}/{workers[1]}")
        elif world := _WORLD.search(text):
            note(Kind.STATED_WORLD, line, value=world[1])
        elif mesh := _MESH.search(text):
            note(Kind.STATED_WORLD, line, value=str(math.prod(map(int, re.findall(r"\d+", mesh[1])))))
        elif folder := _RANK_LOGS.search(text):
            note(Kind.RANK_LOGS, line, value=folder[1] or folder[2])


def launcher_in(facts: LogFacts) -> str | None:
    shown = facts.values(Kind.LAUNCHER)
    return next((name for name in LAUNCHER_SIGNS if name in shown), None)

"""Finds a job's processes on this host, by the marker in their environment, and the rank of each."""

from __future__ import annotations

import collections
import contextlib
import os
import re
from typing import NamedTuple

# The first of these that any process has decides: torchrun under mpirun has an MPI rank, but is no rank of the job.
_RANK_VARIABLES = (b"RANK", b"HOROVOD_RANK", b"OMPI_COMM_WORLD_RANK", b"PMI_RANK", b"PMIX_RANK", b"PALS_RANKID")
_SLURM_RANK = b"SLURM_PROCID"
# A new process has its parent's environment until it starts its own program.
# So it is looked at a few times at first, and seldom after that.
_FIRST_LOOKS, _LOOK_EVERY = 3, 30
TICK_S = 1 / os.sysconf("SC_CLK_TCK")


def read_bytes(path: str, most: int = 4096) -> bytes:
    """Empty if the process has ended, or is another user's. It takes a fifth of the time of `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, most)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def io_counts(folder: str) -> collections.Counter[bytes]:
    """Of a process's or a thread's folder in /proc, by names such as b"rchar:"."""
    words = read_bytes(f"{folder}/io").split()
    return collections.Counter({words[place]: int(words[place + 1]) for place in range(0, len(words) - 1, 2)})


def sleeps_of(folder: str) -> int | None:
    """How often a process's main thread, or a thread, has given up its core. `folder` is its folder in /proc."""
    found = re.search(rb"\nvoluntary_ctxt_switches:\s*(\d+)", read_bytes(f"{folder}/status"))
    return int(found[1]) if found else None


def open_files(pid: int) -> set[str]:
    """What the process's descriptors lead to: paths, and names such as "socket:[123]"."""
    links = set()
    with contextlib.suppress(OSError):
        for descriptor in os.scandir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                links.add(os.readlink(descriptor.path))
    return links


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


class Status(NamedTuple):
    name: str
    state: str
    parent: int
    own_s: float  # CPU time
    children_s: float  # that of its children that have ended
    disk_s: float  # 0 unless the kernel's delay accounting is on
    core: int = 0  # on which its main thread ran last


def status_of(pid: int) -> Status | None:
    """None once the process has ended."""
    head, _, rest = read_bytes(f"/proc/{pid}/stat").rpartition(b") ")
    fields = rest.split()
    if len(fields) < 40 or fields[0] == b"Z":
        return None
    user, system, children_user, children_system, disk = (int(fields[n]) * TICK_S for n in (11, 12, 13, 14, 39))
    name = head.partition(b"(")[2].decode(errors="replace")
    times_s = (user + system, children_user + children_system, disk)
    return Status(name, fields[0].decode(), int(fields[1]), *times_s, core=int(fields[36]))


def _network_of(process: object) -> str | None:
    with contextlib.suppress(OSError):
        return os.readlink(f"/proc/{process}/ns/net")
    return None


class JobProcesses:
    def __init__(self, marker: str, run_id: str) -> None:
        self._marker, self._run_id = marker.encode(), run_id.encode()
        self._looks: dict[int, int] = {}
        self._variables: dict[int, dict[bytes, int]] = {}  # of the job's processes, those that give a rank
        self._has_had_own_ranks = False

    @property
    def pids(self) -> list[int]:
        return list(self._variables)

    def is_running(self) -> bool:
        """This is cheap for as long as one of the known processes lives."""
        if not any(map(status_of, self._variables)):
            self.refresh()
        return bool(self._variables)

    def refresh(self) -> None:
        self._looks = {pid: self._looks.get(pid, 0) + 1 for pid in all_pids()}
        known = {pid: found for pid, found in self._variables.items() if pid in self._looks and status_of(pid)}
        for pid in (pid for pid, looks in self._looks.items() if looks <= _FIRST_LOOKS or looks % _LOOK_EVERY == 0):
            entries = read_bytes(f"/proc/{pid}/environ", 1 << 20).split(b"\0")
            if self._marker + b"=" + self._run_id in entries:
                known[pid] = _rank_variables(entries)
        self._variables = known

    def ranks(self, recorded: dict[int, int]) -> dict[int, list[int]]:
        """Each rank's processes, with its loader's workers. `recorded` has the ranks that PyTorch gave, by process."""
        own_network = _network_of("self")
        ranked = [pid for pid, variables in self._variables.items() if variables or pid in recorded]
        # Containers that act as hosts can see each other's processes.
        pids = [pid for pid in ranked if _network_of(pid) == own_network]
        self._has_had_own_ranks |= bool(pids)
        if not self._has_had_own_ranks:  # the ranks' container may have a network of its own
            pids = ranked
        by_pid = {pid: recorded[pid] for pid in pids if pid in recorded}
        for name in (*_RANK_VARIABLES, _SLURM_RANK):
            named = {pid: self._variables[pid][name] for pid in pids if name in self._variables[pid]}
            if named and (not by_pid or by_pid.items() <= named.items()):
                by_pid = named
                break
        ranks: dict[int, list[int]] = {}
        for pid, rank in sorted(by_pid.items()):
            ranks.setdefault(rank, []).append(pid)
        return ranks


def _rank_variables(entries: list[bytes]) -> dict[bytes, int]:
    environment = dict(entry.partition(b"=")[::2] for entry in entries)
    names = [*_RANK_VARIABLES]
    if b"LOCAL_RANK" not in environment:  # Kubernetes gives torchrun itself its host's number as RANK
        names.remove(b"RANK")
    if b"SLURM_STEP_ID" in environment:  # a batch script, and all that it starts, is Slurm's task 0
        names.append(_SLURM_RANK)
    return {name: int(environment[name]) for name in names if environment.get(name, b"").isdigit()}

"""Where each rank of a job is at one moment. Running ranks, dump files and logs all fill these records.

Each source knows only a part. None always means "not known".
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from .stacks import Frames


@dataclass(frozen=True, kw_only=True)
class Operation:
    """A collective, a send or a receive that has not finished."""

    kind: str
    group: str = ""
    number: int | None = None  # a collective's, within its group
    peer: int | None = None  # a transfer's other end, by its place in the group
    elements: int | None = None  # that this rank puts in
    is_on_gpu: bool = False  # then the rank's later operations queue behind it
    repeats: int = 0  # how often the rank has lately finished one of this kind and size


@dataclass(frozen=True, kw_only=True)
class Process:
    pid: int | None = None
    state: Literal["running", "sleeping", "disk", "stopped", "ended"] | None = None
    stacks: list[Frames] = field(default_factory=list)  # the main thread's distinct ones; the latest is last
    threads: list[Frames] = field(default_factory=list)  # the other threads' latest
    error: str | None = None  # the type of the exception that ended it; its stack is then the traceback

    # Over the last `seen_s` seconds:
    seen_s: float = 0
    busy_share: float | None = None  # of the time, the main thread ran or waited for a core
    cpu_cores: float = 0
    bytes_per_s: float = 0  # read and written
    has_moving_thread: bool = False

    # Of the main thread:
    still_s: float | None = None  # it has been inside one call of C code for this long
    holds_gil: bool = False
    wakes_in_s: float | None = None  # the rest of its time.sleep
    methods: list[str] = field(default_factory=list)  # those that its innermost line calls
    is_in_open_loop: bool | None = None  # the loop around it compares nothing with a limit

    @property
    def frames(self) -> Frames:
        return self.stacks[-1] if self.stacks else ()


@dataclass(frozen=True, kw_only=True)
class RankState:
    rank: int | None  # None for a launcher, and for a stack dump that does not say
    host: str = ""
    process: Process | None = None
    workers: list[Process] = field(default_factory=list)
    uses: list[str] = field(default_factory=list)  # of torch, horovod and mpi4py
    operations: list[Operation] | None = None  # the oldest first
    last_numbers: dict[str, int] = field(default_factory=dict)  # of the last collective that it began in each group
    mpi_call: Operation | None = None  # the call of mpi4py that it is in


@dataclass(frozen=True)
class Absence:
    """A library's own word that some ranks have not joined an operation."""

    ranks: frozenset[int]
    operation: str  # as in "collective 183"
    quotes: list[str] = field(default_factory=list, hash=False)
    is_negotiation: bool = False  # Horovod's. All other ranks wait in it
    words: str = ""  # the end of a sentence about one of them, if it says more than "has not joined"
    differs: bool = False  # they are in it, with another size or kind
    is_certain: bool = True  # False if a job that runs well can show the same


@dataclass(frozen=True)
class StuckConnection:
    """TCP sends its data again and again, and gets no answer."""

    peer: str
    unsent_bytes: int
    tries: int
    host: str = ""


@dataclass(frozen=True)
class EarlierPause:
    """The job once stood still with a rank in this function, and went on by itself."""

    file: str
    function: str
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    ranks: list[RankState] = field(default_factory=list)
    world: int | None = None
    groups: dict[str, list[int]] = field(default_factory=dict)  # each one's ranks, in its own order
    absences: list[Absence] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what else its sources show, or lack

    # Only from a running job:
    quiet_s: float | None = None  # since its last progress
    usual_s: float = 0  # between two signs of progress
    has_steps: bool = False
    has_output: bool = False  # it has printed something lately
    silent_hosts: dict[str, list[int]] = field(default_factory=dict)  # with their ranks
    stuck_connections: list[StuckConnection] = field(default_factory=list)
    network_bytes_per_s: float = 0  # of the busiest host
    earlier_pauses: list[EarlierPause] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.ranks or self.absences or self.silent_hosts)

    @property
    def is_live(self) -> bool:
        return self.quiet_s is not None


@dataclass(frozen=True)
class Raised:
    """An exception that ended a rank, as that rank noted it."""

    rank: int
    host: str
    error: str  # its type
    frames: Frames
    time: float


def joined(snapshots: Sequence[Snapshot]) -> Snapshot:
    """Several sources, or several hosts' wrappers, as one. Where they differ, the earlier in the list counts."""
    ranks: dict[object, RankState] = {}
    for state in (state for snapshot in snapshots for state in snapshot.ranks):
        key = id(state) if state.rank is None else state.rank
        ranks[key] = _completed(ranks[key], state) if key in ranks else state
    live = [snapshot for snapshot in snapshots if snapshot.is_live]
    return Snapshot(
        ranks=sorted(ranks.values(), key=lambda state: -1 if state.rank is None else state.rank),
        world=max(filter(None, (snapshot.world for snapshot in snapshots)), default=None),
        groups={name: members for snapshot in reversed(snapshots) for name, members in snapshot.groups.items()},
        absences=[absence for snapshot in snapshots for absence in snapshot.absences],
        remarks=[remark for snapshot in snapshots for remark in snapshot.remarks],
        quiet_s=min((snapshot.quiet_s or 0 for snapshot in live), default=None),
        usual_s=max((snapshot.usual_s for snapshot in live), default=0),
        has_steps=any(snapshot.has_steps for snapshot in live),
        has_output=any(snapshot.has_output for snapshot in live),
        silent_hosts={host: own for snapshot in live for host, own in snapshot.silent_hosts.items()},
        stuck_connections=[connection for snapshot in snapshots for connection in snapshot.stuck_connections],
        network_bytes_per_s=max((snapshot.network_bytes_per_s for snapshot in live), default=0),
        earlier_pauses=[pause for snapshot in live for pause in snapshot.earlier_pauses],
    )


def _completed(state: RankState, other: RankState) -> RankState:
    names = [entry.name for entry in fields(state) if getattr(state, entry.name) in (None, "")]
    names += ["last_numbers"] if state.operations is None else []
    return replace(state, **{name: getattr(other, name) for name in names})

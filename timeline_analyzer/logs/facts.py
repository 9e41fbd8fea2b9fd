"""What logs have shown. Each distinct fact keeps the first line that showed it, so memory stays bounded."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from typing import TYPE_CHECKING

from msgspec import Struct

from ..core.context import Throughput
from ..core.settings import Settings
from ..core.snapshot import Snapshot
from .errors.record import LoggedError
from .line import Line, short_name

if TYPE_CHECKING:
    from .steps.series import LoggedSteps

# More than the ranks of any job; past it a log is repeating itself with changing numbers.
_MOST_OF_A_KIND = 50_000
_FEW_OF_A_HOST = 4


class Kind(IntEnum):
    """The comment says what a fact's value is, where it has one."""

    # Where the ranks ran
    HOST = auto()
    PLACEMENT = auto()  # the launcher's or MPI's rank
    MPI_PROCESS = auto()  # pid
    NCCL_PROCESS = auto()  # pid
    NCCL_RANK = auto()  # "rank/size" in some communicator
    NCCL_PROCESS_RANK = auto()  # "pid rank size"
    NCCL_NEIGHBOUR = auto()  # a rank reached without the network
    NCCL_RING = auto()  # its number of ranks
    NCCL_NODES = auto()  # "nodes/size"
    WORLD = auto()  # ranks in the job
    STATED_WORLD = auto()  # the same, by a trainer's own line
    MEMBER = auto()  # "rank/size", of a process that joins the job
    MEMBER_AGAIN = auto()  # the same, for a rank that has joined already
    ALL_JOINED = auto()
    TOO_MANY_WORKERS = auto()  # "workers/size"
    LAUNCHER = auto()  # its name, as in `launchers/`
    FRAMEWORK = auto()  # "horovod" or "pytorch"
    RANK_LOGS = auto()  # the folder into which torchrun writes its ranks' output
    ADDRESS = auto()  # "interface=address"
    PROCESS_WITH_ADDRESS = auto()  # pid
    RANK_ZERO = auto()  # the launcher's tag, of a process that calls itself rank 0
    ONE_CORE = auto()  # rank
    GPU_JOB = auto()
    # What NCCL chose
    NCCL_SEEN = auto()  # level
    NCCL_CHOICE = auto()  # network name
    NCCL_VIA = auto()  # network name, with "/GDRDMA" if used
    NCCL_PROVIDER = auto()  # libfabric provider
    NCCL_SOCKET_INTERFACE = auto()  # name
    NCCL_SET_UP_INTERFACE = auto()  # name
    NCCL_RDMA_PORT = auto()
    NCCL_PORT_LISTED = auto()  # "device:port", of one that NCCL may use
    NCCL_STAGED = auto()  # "send" or "receive", of a connection without GPUDirect
    GPUDIRECT_OFF = auto()  # reason
    GPUDIRECT_ON = auto()
    NCCL_PLUGIN = auto()  # name, of one that is loaded
    NCCL_PLUGIN_NAMED = auto()  # the file that the user asked for
    NCCL_PLUGIN_MISSING = auto()
    NVLINK_DOMAIN = auto()
    NVLINK_USED = auto()  # between hosts
    OFI_PLUGIN = auto()
    OFI_FAILED = auto()
    # What MPI chose
    PML = auto()  # name
    PML_LOADED = auto()  # name
    BTL = auto()  # "name peer-host", with one of the other hosts that it reaches
    MPI_FABRIC = auto()  # "rdma" or "tcp", by Open MPI 5's table
    MPI_PROVIDER = auto()  # libfabric's
    MTL = auto()  # name, of one that does not use libfabric
    HCOLL_SEEN = auto()
    HCOLL_FAILED = auto()
    UCX_LANES = auto()  # "rdma" or "tcp", towards another host
    UCX_ENDPOINT = auto()
    MPI_INTERFACE = auto()  # name
    MPI_RDMA_PORT = auto()
    OPENIB_UNUSED = auto()
    OPENIB_NOT_ALLOWED = auto()
    OPENIB_INIT_FAILED = auto()
    OPENIB_NO_CONNECTION_SCHEME = auto()
    OPENIB_TRIED = auto()  # the ways to connect that it has, as "rdmacm, udcm"
    QUEUES_REJECTED = auto()
    MPI_UNREACHABLE = auto()
    MPI_COMPONENT_FAILED = auto()  # one that the job demanded
    MPI_CONNECT_FAILED = auto()  # address
    # Faults
    VERBS_MISSING = auto()
    PROVIDER_MISSING = auto()
    DRIVER_NOT_LOADED = auto()  # the device family, such as "mlx5"
    NO_DEVICE = auto()
    DEVICE_UNUSABLE = auto()  # library
    PORT_DOWN = auto()
    MEMLOCK = auto()  # library, where the message names the limit
    COMPLETION_ERROR = auto()  # status
    NETWORK_DEMAND_FAILED = auto()
    WITHOUT_NCCL = auto()
    TIMELINE_UNWRITABLE = auto()
    TIMELINE_STOPPED = auto()
    STALL = auto()  # seconds
    STALL_MISSING = auto()
    STALL_READY = auto()
    STALL_SHUTDOWN = auto()
    FAILED_FIRST = auto()  # the rank that torchrun names as the root cause
    RATE_LINE = auto()  # a pattern for --metric that reads it
    FINISHED = auto()  # training or a benchmark reached its end
    # Settings and versions
    BTL_SEEN = auto()
    MCA_SHOWN = auto()
    UCX_INFO = auto()
    MCA = auto()  # "name=value"
    MCA_FILE = auto()  # "name=path", of a parameter that a file set
    ENV = auto()  # "name=value"
    VERSION = auto()  # "library=version"


class Damage(Enum):
    UNREADABLE = auto()
    BINARY = auto()
    BROKEN_ARCHIVE = auto()
    CUT = auto()
    EMPTY = auto()


class Fact(Struct, frozen=True, gc=False):
    host: str  # empty where the line does not say
    value: str
    line: Line


@dataclass
class LogFacts:
    files: list[str] = field(default_factory=list)
    damage: dict[str, Damage] = field(default_factory=dict)  # by file
    errors: list[LoggedError] = field(default_factory=list)  # in the order of their files and lines
    # Of the last stall warning: groups of ranks that are STALL_READY for some tensors, or STALL_MISSING.
    stall_groups: list[tuple[Kind, frozenset[int]]] = field(default_factory=list)
    snapshots: list[Snapshot] = field(default_factory=list)  # from each kind of line that shows where ranks wait
    throughput: Throughput | None = None
    steps: LoggedSteps | None = None
    _facts: dict[Kind, dict[tuple[str, str], Fact]] = field(default_factory=lambda: defaultdict(dict))
    _counts: Counter[tuple[Kind, str]] = field(default_factory=Counter)

    def note(self, kind: Kind, line: Line, host: str = "", value: str = "") -> None:
        known = self._facts[kind]
        if (host, value) in known:
            return
        key = (short_name(host), value[:200])
        if key not in known and self._has_room(kind, key[0]):
            known[key] = Fact(*key, line.shortened())

    def _has_room(self, kind: Kind, host: str) -> bool:
        """When a kind is full, each host can still add a few facts, so that the last host is judged like the first."""
        count = self._counts[kind, host]
        has_room = len(self._facts[kind]) < _MOST_OF_A_KIND * (2 if count < _FEW_OF_A_HOST else 1)
        if has_room:
            self._counts[kind, host] += 1
        return has_room

    def __getitem__(self, kind: Kind) -> list[Fact]:
        return list(self._facts.get(kind, {}).values())

    def values(self, kind: Kind) -> set[str]:
        return {fact.value for fact in self[kind]}

    def with_value(self, kind: Kind, value: str) -> list[Fact]:
        return [fact for fact in self[kind] if fact.value == value]

    def pairs(self, kind: Kind) -> dict[str, str]:
        return {name: value for name, _, value in (fact.value.partition("=") for fact in self[kind])}

    def setting(self, kind: Kind, name: str) -> list[Fact]:
        return [fact for fact in self[kind] if fact.value.startswith(f"{name}=")]

    @property
    def settings(self) -> Settings:
        return Settings(self.pairs(Kind.MCA), self.pairs(Kind.ENV))

    @property
    def nccl_spans_nodes(self) -> bool:
        return any(not value.startswith("1/") for value in self.values(Kind.NCCL_NODES))

    def of_hosts(self, hosts: set[str]) -> LogFacts:
        """The facts of these hosts, and those of no particular host."""
        hosts = set(map(short_name, hosts))
        chosen = {
            kind: {key: fact for key, fact in known.items() if not fact.host or fact.host in hosts}
            for kind, known in self._facts.items()
        }
        return replace(self, _facts=defaultdict(dict, chosen))

    def rename_hosts(self, names: dict[str, str]) -> None:
        for kind, known in self._facts.items() if names else ():
            self._facts[kind] = {}
            for fact in known.values():
                host = names.get(fact.host, fact.host)
                self._facts[kind].setdefault((host, fact.value), Fact(host, fact.value, fact.line))


def quotes(facts: list[Fact], most: int = 2) -> list[str]:
    """A few lines to show, from different hosts where there are several."""
    by_host = {fact.host: fact for fact in reversed(facts)}
    chosen = [fact for fact in facts if by_host[fact.host] is fact]
    return list(dict.fromkeys(fact.line.quote() for fact in chosen[:most]))

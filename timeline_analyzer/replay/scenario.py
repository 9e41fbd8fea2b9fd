"""What can be different in a replay."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto


class Loss(Enum):
    """A way in which a step loses time. A replay can leave any of them out."""

    LINK = auto()  # the time that bytes take between the hosts
    STALLS = auto()  # of that, what a transfer takes beyond twice its usual time
    GATHERS = auto()  # of that, the time of gradients that travel by allgather
    SLOW_PEER = auto()  # a collective on a GPU waits for another rank's device
    LATE_RANKS = auto()  # ranks wait for one that asks later
    CYCLE = auto()  # ready tensors wait for a cycle that is longer than the default
    CALLS = auto()  # the fixed cost of each collective, but for one in each step
    COPIES = auto()  # fusion buffers, and the library's other work on the host
    PAUSES = auto()  # a few steps take far longer on all ranks, outside communication
    INPUT = auto()  # all ranks wait for their data loader
    LAUNCHES = auto()  # all GPUs wait for their CPU to launch the next kernel
    STAGES = auto()  # some stages of a pipeline have more work than others
    REPEATS = auto()  # gradients are reduced after each pass, and not only before the update
    BUCKETS = auto()  # gradients wait for the rest of their bucket


class Assumption(Enum):
    """Three ways to read a recording where its evidence leaves doubt. Together they give each result its range."""

    LIKELY = auto()
    # Hidden tensors were ready early, the program waits wherever it may, and polling stops the compute beside it.
    TO_LINK = auto()
    # Hidden tensors were ready late, the program waits only where it must, and all spread is a late rank's.
    FROM_LINK = auto()


@dataclass(frozen=True)
class Scenario:
    """With no argument, it is the job as it was recorded."""

    without: frozenset[Loss] = frozenset()
    bandwidth_factor: float = 1
    bus_gbit_s: float | None = None  # replaces the measured bandwidth
    fp16: bool = False
    passes: int = 1  # forward and backward passes for each exchange of gradients
    cycle_us: float | None = None
    hosts: int | None = None
    is_mpi_over_tcp: bool = False  # then added hosts cost more than their bytes
    microbatches: int | None = None  # a pipeline's batch is cut into this many
    rates: frozenset[tuple[int, float]] = frozenset()  # groups, each with a bus bandwidth in Gbit/s
    # With these, only some are changed, and the others stay as they were recorded.
    ranks: frozenset[int] | None = None  # whose own time changes: lateness, input and launches
    groups: frozenset[int] | None = None  # whose collectives change, as indexes into the table's groups

    def __or__(self, other: Scenario) -> Scenario:
        """Both changes together. Where both set a value, the second one's counts."""
        changed = {name: value for name, value in vars(other).items() if value != getattr(Scenario(), name)}
        return replace(replace(self, **changed), without=self.without | other.without)


def without(*losses: Loss) -> Scenario:
    return Scenario(without=frozenset(losses))

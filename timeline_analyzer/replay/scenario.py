"""What can be different in a replay."""

from __future__ import annotations

from dataclasses import dataclass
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
    # With these, only some are changed, and the others stay as they were recorded.
    ranks: frozenset[int] | None = None  # whose own time changes: lateness, input and launches
    groups: frozenset[int] | None = None  # whose collectives change, as indexes into the table's groups


def without(*losses: Loss) -> Scenario:
    return Scenario(without=frozenset(losses))

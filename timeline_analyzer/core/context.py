"""What is known of a job beside its recording."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from .frameworks import HOROVOD, Framework
from .settings import Settings

# A link of this rate or less is taken for plain Ethernet, unless the hosts show an RDMA card.
_FASTEST_PLAIN_GBIT_S = 10
# It ends the unit of a rate that counts one rank's work. Jobs of different sizes cannot be compared by that.
PER_RANK = " per rank"

Counts = Literal["job", "rank", "unknown"]


@dataclass(frozen=True, kw_only=True)
class Throughput:
    """The job's rate, as its log states it."""

    value: float
    unit: str
    source: str  # which kind of line gave it
    counts: Counts = "job"  # whose work
    is_running_mean: bool = False  # since the start, so warm-up and pauses have lowered it
    step_ms: float | None = None  # where the same line gives it, and the log has no steps


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """What is known of a job beside its timeline and log: from the user's flags and from a run folder."""

    launcher: str | None = None  # the NAME of its class in `launchers/`
    shown_launcher: str | None = None  # by the lines in the log
    framework: Framework = HOROVOD  # advice is worded for it
    open_mpi: int | None = None  # its major version, where it is the launcher
    settings: Settings = field(default_factory=Settings)  # those in force on the ranks
    hosts: tuple[str, ...] = ()  # distinct hosts known to have run ranks; empty when not known
    ranks: int | None = None
    link_gbit_s: float | None = None  # the link's rate per host: --link, or an ACTIVE RDMA port's
    link_is_ethernet: bool = False  # --link was written as 25GbE is
    ethernet_gbit_s: float | None = None  # only tells whether a TCP link is full
    rdma_hardware: bool | None = None  # whether the hosts have an RDMA card, usable or not
    fabric: str | None = None  # by the hosts' cards: Slingshot, EFA or Omni-Path
    rank0_on_one_core: bool = False
    exit_code: int | None = None  # the launcher's, if it ended by itself
    was_stopped: bool = False  # by Ctrl-C, by --timeout, or by the wrapper's end
    is_running: bool = False
    silent_s: float | None = None  # for so long it has recorded nothing, or had when it was stopped
    is_examined: bool = False  # its ranks answer the wrapper, which then judges a silence by their stacks

    @property
    def spelling(self) -> str | None:
        """The launcher for which advice spells its settings."""
        if self.launcher in (None, "script"):
            return self.shown_launcher or self.framework.spelling or self.launcher
        return self.launcher

    @property
    def fabric_gbit_s(self) -> float | None:
        """The link's rate, if that link may be an RDMA fabric."""
        if self.rdma_hardware is not None:
            return self.link_gbit_s if self.rdma_hardware else None
        is_plain = self.link_is_ethernet or (self.link_gbit_s or 0) <= _FASTEST_PLAIN_GBIT_S
        return None if is_plain else self.link_gbit_s

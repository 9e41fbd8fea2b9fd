"""What a host was doing during a stretch of a job. A share is one of that time, unless its comment says otherwise."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

# An RDMA port resends all that followed a lost packet, so far less loss hurts it.
LOSSY_SHARE = {"interface": 0.005, "port": 0.0001}
FEWEST_LOST = 20
# A link is in use if it sends this share of what the host's busiest one does.
_IN_USE_SHARE = 0.25


@dataclass(frozen=True, kw_only=True)
class RankLoad:
    rank: int
    cpu_cores: float  # of all its processes
    main_cpu_cores: float  # of their main threads
    wait_share: float  # the longest that one of its threads waited for a core; that is often a polling thread
    work_wait_share: float  # the same, without a polling thread
    turn_wait_ms: float  # the mean of the first one's single waits
    disk_share: float
    stopped_share: float  # by a signal or a debugger
    gpu: str | None


@dataclass(frozen=True, kw_only=True)
class LinkLoad:
    name: str
    kind: Literal["port", "interface"]
    sent_gbit_s: float
    received_gbit_s: float
    rated_gbit_s: float | None
    packets: int  # that a port sent, or that this user's TCP connections did
    lost_packets: int  # of those, the ones that had to be sent again
    drops: int  # by the interface itself
    path_gbit_s: float | None  # what the path gave a TCP connection that had enough to send
    window_full_share: float  # TCP waited for room in a socket's buffer
    has_lasting_loss: bool = True  # the packets were not all lost in one or two moments

    @property
    def lost_share(self) -> float:
        return self.lost_packets / self.packets if self.packets else 0

    @property
    def has_lost_much(self) -> bool:
        return self.lost_packets >= FEWEST_LOST and self.lost_share >= LOSSY_SHARE[self.kind]


@dataclass(frozen=True, kw_only=True)
class PeerLoad:
    """What a host sends over TCP to another host of the job."""

    host: str
    sent_gbit_s: float
    busy_share: float  # bytes were under way
    busy_polls: int  # the number of polls on which that share rests
    packets: int
    lost_packets: int
    has_lasting_loss: bool = True

    @property
    def is_lossy(self) -> bool:
        is_large = self.lost_packets >= max(FEWEST_LOST, LOSSY_SHARE["interface"] * self.packets)
        return is_large and self.has_lasting_loss


@dataclass(frozen=True, kw_only=True)
class GpuLoad:
    """All but the first two fields are of the time under load."""

    index: str
    loaded_s: float
    clock_mhz: float
    heat_share: float
    power_cap_share: float
    hardware_slowdown_share: float
    gen1_share: float  # its PCIe link ran at Gen 1, although it can do more
    narrow_share: float  # and with fewer lanes than it has


@dataclass(frozen=True, kw_only=True)
class HostLoad:
    """These are also the fields of `host_load` in JSON."""

    host: str
    sampled_s: float
    cores: int  # that the ranks may use
    others_cores: float  # the load of other processes on those
    busiest: str | None  # the busiest of them
    stolen_share: float  # by the hypervisor
    throttled_share: float  # by a CPU limit, such as a container's
    sampler_cores: float
    ranks: list[RankLoad]
    links: list[LinkLoad]
    gpus: list[GpuLoad]
    peers: list[PeerLoad] = field(default_factory=list)
    cpu_mhz: float | None = None  # of the cores on which its ranks ran
    discarded_packets: int = 0  # they reached it, and its kernel dropped them


def links_in_use(load: Sequence[HostLoad]) -> Iterator[tuple[str, LinkLoad]]:
    """Soft-RoCE's ports count no bytes."""
    for host in load:
        most_gbit_s = max((link.sent_gbit_s for link in host.links), default=0)
        for link in host.links:
            counts_only_packets = link.kind == "port" and link.packets and not link.sent_gbit_s
            if counts_only_packets or link.sent_gbit_s >= _IN_USE_SHARE * most_gbit_s > 0:
                yield host.host, link

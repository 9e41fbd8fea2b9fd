"""How many bytes went by RDMA on a host, and how many by TCP. Counters overlap, so each figure is an interval.

    InfiniBand, Slingshot   The port also counts the IP traffic of its interface.
    RoCE                    The interface may also count the port's RDMA traffic. Some drivers do that.
    Soft-RoCE               The interface does count it, and the port counts only packets.

Say that a Soft-RoCE port sent 5,000 packets, and its interface 20 MB in 5,004. The other four packets held 64 kB at
most. So TCP sent at most 0.3 MB there, and RDMA at least 19.7 MB.
"""

from __future__ import annotations

import math
from typing import Literal

from msgspec import Struct

from ...host_state.facts import HostFacts
from ...host_state.traffic import Counts, Path, Traffic

Direction = Literal["sent", "received"]

# A port's and an interface's count of the same traffic differ by their headers.
_HEADERS = 1.15
# With their headers: an RDMA packet, and a packet that the card will cut into segments.
_LARGEST_RDMA_PACKET, _LARGEST_PACKET = 4_200, 66_000
_JUMBO_MTU, _ETHERNET_HEADER = 9_000, 18


class Volume(Struct, frozen=True):
    low: float = 0
    high: float = 0

    def __add__(self, other: Volume) -> Volume:
        return Volume(self.low + other.low, self.high + other.high)


class Volumes(Struct, frozen=True):
    ports: dict[str, Volume]
    tcp: Volume

    @property
    def rdma(self) -> Volume:
        return sum(self.ports.values(), Volume())


def volumes_of(host: HostFacts, traffic: Traffic, direction: Direction) -> Volumes:
    reading = _Reading(host, traffic, direction)
    ports = {port.name: reading.rdma_of(port) for port in traffic.ports}
    lowest = [interface for interface in traffic.interfaces if not interface.interfaces]
    return Volumes(ports, sum(map(reading.tcp_of, lowest), Volume()) if lowest else Volume(0, math.inf))


class _Reading:
    def __init__(self, host: HostFacts, traffic: Traffic, direction: Direction) -> None:
        self._traffic, self._direction = traffic, direction
        self._on_ethernet = {port.name for port in host.rdma_ports or [] if port.link_layer == "Ethernet"}
        self._on_ethernet |= {port.name for port in traffic.ports if port.packets and not port.bytes}  # Soft-RoCE
        self._down = {port.name for port in host.rdma_ports or [] if port.state not in ("ACTIVE", None)}
        self._mtus = {interface.name: interface.mtu for interface in host.interfaces or []}

    def _count(self, counts: Counts | None) -> float | None:
        return None if counts is None else float(getattr(counts, self._direction))

    def rdma_of(self, port: Path) -> Volume:
        shared = [interface for interface in self._traffic.interfaces if interface.name in port.interfaces]
        shared_bytes = sum(self._count(interface.bytes) or 0 for interface in shared)
        if (own := self._count(port.bytes)) is not None:
            own = own if port.name in self._on_ethernet else max(own - _HEADERS * shared_bytes, 0)
            return Volume(own, own)
        if (packets := self._count(port.packets)) is None:
            return Volume(0, 0 if port.name in self._down else math.inf)
        high = min(packets * _LARGEST_RDMA_PACKET, shared_bytes if shared else math.inf)
        low = shared_bytes - sum(self._most_tcp(interface, packets) for interface in shared)
        return Volume(min(max(low, 0), high), high)

    def tcp_of(self, interface: Path) -> Volume:
        own = self._count(interface.bytes)
        if own is None:
            return Volume(0, math.inf)
        ports = [p for p in self._traffic.ports if interface.name in p.interfaces and p.name in self._on_ethernet]
        if not ports:
            return Volume(own, own)
        low = max(own - _HEADERS * sum(self.rdma_of(port).high for port in ports), 0)
        rdma_packets = sum(self._count(port.packets) or 0 for port in ports)
        return Volume(low, max(low, min(own, self._most_tcp(interface, rdma_packets))))

    def _most_tcp(self, interface: Path, rdma_packets: float) -> float:
        """By the host's TCP segments, and by the interface's packets that were not RDMA's."""
        limits = [math.inf]
        if (segments := self._count(self._traffic.tcp_segments)) is not None:
            limits.append(segments * ((self._mtus.get(interface.name) or _JUMBO_MTU) + _ETHERNET_HEADER))
        if (packets := self._count(interface.packets)) is not None:
            limits.append(max(packets - rdma_packets, 0) * _LARGEST_PACKET)
        return min(limits)

"""What a host's RDMA ports and network interfaces carried between two readings of their counters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

# The names of a port's counters for sent and received bytes, and their unit.
_BYTE_COUNTERS = (
    ("port_xmit_data", "port_rcv_data", 4),
    ("tx_bytes", "rx_bytes", 1),
    ("ip4OutOctets", "ip4InOctets", 1),
    ("hni_sts_tx_ok_octets", "hni_sts_rx_ok_octets", 1),
)
# Old InfiniBand cards count in 32 bits, and stop at the top.
_STUCK = 2**32 - 1


@dataclass(frozen=True)
class Counts:
    sent: int
    received: int


@dataclass(frozen=True)
class Path:
    """A port or an interface. A count is None where it has no such counter, or the counter was reset."""

    name: str
    bytes: Counts | None
    packets: Counts | None
    interfaces: list[str]  # those that share a port, or that lie under a bond, bridge or VLAN


@dataclass(frozen=True)
class Traffic:
    seconds: float
    ports: list[Path]
    interfaces: list[Path]
    tcp_segments: Counts | None


def read_traffic(readings: list[dict[str, Any]] | None) -> Traffic | None:
    if not readings or readings[0]["boot"] != readings[-1]["boot"]:
        return None
    before, after = readings[0], readings[-1]
    ports, interfaces = [], []
    for name, port in after["ports"].items():
        old, new = before["ports"].get(name, {}).get("values", {}), port["values"]
        in_bytes = (_growth(old, new, *counters) for counters in _BYTE_COUNTERS)
        packets = _growth(old, new, "sent_pkts", "rcvd_pkts")
        ports.append(Path(name, next(filter(None, in_bytes), None), packets, port["interfaces"]))
    for name, interface in after["interfaces"].items():
        old, new = before["interfaces"].get(name, {}).get("values", {}), interface["values"]
        packets = _growth(old, new, "tx_packets", "rx_packets")
        interfaces.append(Path(name, _growth(old, new, "tx_bytes", "rx_bytes"), packets, interface["over"]))
    segments = _growth(before["tcp"], after["tcp"], "OutSegs", "InSegs")
    return Traffic(after["uptime_s"] - before["uptime_s"], ports, interfaces, segments)


def _growth(old: dict[str, int], new: dict[str, int], sent: str, received: str, unit: int = 1) -> Counts | None:
    if not all(name in old and name in new and old[name] <= new[name] != _STUCK for name in (sent, received)):
        return None
    return Counts((new[sent] - old[sent]) * unit, (new[received] - old[received]) * unit)

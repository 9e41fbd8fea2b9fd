"""What each network interface and RDMA port carries, and what it loses."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import socket
from typing import Any

from ..probe import address_of, interface_names, interfaces, listing, numbers_in, port_counters, rdma_ports, read
from .peers import Peers
from .tcp import Connection, own_connections

# Each of these counts packets that a port lost or sent again. They are InfiniBand's, Mellanox's, Soft-RoCE's and EFA's.
_PORT_LOSSES = (
    *("counters/port_xmit_discards", "counters/port_rcv_errors"),
    *("hw_counters/packet_seq_err", "hw_counters/local_ack_timeout_err", "hw_counters/roce_adp_retrans"),
    *("hw_counters/rcvd_seq_err", "hw_counters/completer_retry_err"),
    *("hw_counters/rx_drops", "hw_counters/retrans_pkts"),
)
_PORT_PACKETS = ("counters/port_xmit_packets", "hw_counters/sent_pkts", "hw_counters/tx_pkts")
# InfiniBand counts its data in words of four bytes.
_PORT_BYTES = {
    "sent": {"port_xmit_data": 4, "tx_bytes": 1, "ip4OutOctets": 1, "hni_sts_tx_ok_octets": 1},
    "received": {"port_rcv_data": 4, "rx_bytes": 1, "ip4InOctets": 1, "hni_sts_rx_ok_octets": 1},
}


class Interfaces:
    def __init__(self) -> None:
        self._names = interface_names("/sys") or []
        addresses = {name: address_of(name) for name in self._names}
        self._by_address = {socket.inet_aton(text.partition("/")[0]): name for name, text in addresses.items() if text}
        self._connections: dict[tuple[int, bytes], Connection] = {}
        self._tcp: dict[str, Any] = collections.defaultdict(collections.Counter)
        self._is_first = True
        self.addresses, self.peers = sorted(map(socket.inet_ntoa, self._by_address)), Peers()

    def sample(self, elapsed_s: float) -> dict[str, dict[str, float]]:
        with contextlib.suppress(OSError):
            self._count_tcp(elapsed_s)
        totals = {}
        for line in (read("/proc/net/dev") or "").splitlines()[2:]:
            name, _, figures = line.strip().partition(":")
            if name in self._names:
                received, _, in_errors, in_drops, *_, sent, packets, out_errors, out_drops = map(
                    int, figures.split()[:12]
                )
                drops = in_errors + in_drops + out_errors + out_drops
                if sent or received:
                    totals[name] = dict(self._tcp[name], sent=sent, received=received, packets=packets, drops=drops)
        return totals

    def _count_tcp(self, elapsed_s: float) -> None:
        """Connections come and go, so their counts are added up here."""
        connections = {one.key: one for one in own_connections() if one.address in self._by_address}
        readings = [
            (self._connections.get(key, now if self._is_first else Connection(key, now.address, now.peer)), now)
            for key, now in connections.items()
        ]
        for before, now in readings:
            segments = (now.segments - before.segments) % (1 << 32)
            totals = self._tcp[self._by_address[now.address]]
            totals["segments"] += segments
            totals["retransmits"] += now.retransmits - before.retransmits
            totals["needless"] += now.needless - before.needless
            totals["log_rate"] += segments * math.log(max(now.bytes_per_s, 1))  # for a geometric mean
            totals["window_full_s"] += (now.receiver_full_us - before.receiver_full_us) / 1e6
            totals["window_full_s"] += (now.sender_full_us - before.sender_full_us) / 1e6
        self.peers.add(readings, elapsed_s)
        self._connections, self._is_first = connections, False


def discarded_packets() -> int:
    """Those that reached this host and got no further, as behind a firewall's rule or a policer."""
    rows = [line.split()[1:] for line in (read("/proc/net/snmp") or "").splitlines() if line.startswith("Ip:")]
    if len(rows) != 2:
        return 0
    counts = collections.Counter({name: int(rows[1][place]) for place, name in enumerate(rows[0])})
    joined_fragments = counts["ReasmReqds"] - counts["ReasmOKs"]
    passed_on = counts["InDelivers"] + counts["ForwDatagrams"]
    return counts["InReceives"] - passed_on - counts["InAddrErrors"] - joined_fragments


def sample_ports(sysfs: str = "/sys") -> dict[str, dict[str, float]]:
    if not listing(sysfs, "class", "infiniband") and not listing(sysfs, "class", "cxi"):
        return {}
    ports = {}
    for name, port in port_counters(sysfs).items():
        device, _, number = name.partition(":")
        folder, values = os.path.join(sysfs, "class", "infiniband", device, "ports", number), port["values"]
        totals: dict[str, float] = {
            "packets": max(numbers_in(folder, _PORT_PACKETS).values(), default=0),
            "retransmits": sum(numbers_in(folder, _PORT_LOSSES).values()),
        }
        for direction, units in _PORT_BYTES.items():
            totals[direction] = max(values.get(counter, 0) * size for counter, size in units.items())
        ports[name] = totals
    return ports


def rated_gbit_s(sysfs: str = "/sys") -> dict[str, float]:
    """Of each interface and RDMA port that states its rate."""
    rates = {}
    for interface in interfaces(sysfs) or []:
        if (interface["speed"] or "").isdecimal():
            rates[interface["name"]] = int(interface["speed"]) / 1000
    for port in rdma_ports(sysfs) or []:
        with contextlib.suppress(ValueError):  # as in "100 Gb/sec (4X EDR)"
            rates[f"{port['device']}:{port['port']}"] = float((port["rate"] or "").partition(" ")[0])
    return rates

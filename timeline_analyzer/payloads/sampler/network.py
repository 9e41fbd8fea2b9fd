"""What each network interface and RDMA port carries, and what it loses."""

from __future__ import annotations

import collections
import contextlib
import math
import os
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..probe import address_of, interface_names, interfaces, listing, numbers_in, port_counters, rdma_ports, read

# Linux's numbers, from netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, _INET_DIAG_INFO, _ESTABLISHED = 4, 20, 0x301, 2, 1
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
# Of inet_diag_msg: the two addresses, the cookie and the user.
_MESSAGE = struct.Struct("=8x16s16s4xQ12xI4x")
# Of tcp_info: total_retrans, data_segs_out, delivery_rate, rwnd_limited, sndbuf_limited and dsack_dups.
# Linux 4.19 has all. An older one ends sooner, and what it lacks counts as 0.
_TCP_INFO = struct.Struct("=100xI52xIQ8xQQ24xI")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"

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


class Connection(NamedTuple):
    address: bytes
    cookie: int
    retransmits: int = 0
    segments: int = 0
    bytes_per_s: int = 0  # what the path delivered when the connection last had enough to send
    receiver_full_us: int = 0
    sender_full_us: int = 0
    needless: int = 0  # retransmits of segments that had arrived after all


def own_connections() -> Iterator[Connection]:
    """This user's TCP connections to other hosts, as `ss -ti` gets them. Raises OSError."""
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family):
            local, remote, cookie, user = _MESSAGE.unpack_from(message)
            info = dict(_attributes(message[_MESSAGE.size :])).get(_INET_DIAG_INFO, b"").ljust(_TCP_INFO.size, b"\0")
            if user == os.getuid() and local != remote:
                address = local[:4] if family == socket.AF_INET else local.replace(_IPV4_IN_IPV6, b"", 1)
                yield Connection(address, cookie, *_TCP_INFO.unpack_from(info))


def _dump(family: int) -> Iterator[bytes]:
    request = struct.pack("=BBBxI48x", family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, 1 << _ESTABLISHED)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
        while True:
            answer, start = kernel.recv(1 << 16), 0
            while start < len(answer):
                length, kind = _HEADER.unpack_from(answer, start)[:2]
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                yield answer[start + _HEADER.size : start + length]
                start += _aligned(length)


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        yield kind, data[start + _ATTRIBUTE.size : start + length]
        start += _aligned(max(length, 1))


def _aligned(length: int) -> int:
    return (length + 3) // 4 * 4


class Interfaces:
    def __init__(self) -> None:
        self._names = interface_names("/sys") or []
        addresses = {name: address_of(name) for name in self._names}
        self._by_address = {socket.inet_aton(text.partition("/")[0]): name for name, text in addresses.items() if text}
        self._connections: dict[int, Connection] = {}
        self._tcp: dict[str, Any] = collections.defaultdict(collections.Counter)
        self._is_first = True

    def sample(self) -> dict[str, dict[str, float]]:
        with contextlib.suppress(OSError):
            self._count_tcp()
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

    def _count_tcp(self) -> None:
        """Connections come and go, so their counts are added up here."""
        connections = {connection.cookie: connection for connection in own_connections()}
        for cookie, now in connections.items():
            before = self._connections.get(cookie, now if self._is_first else Connection(now.address, cookie))
            if now.address in self._by_address:
                segments = (now.segments - before.segments) % (1 << 32)
                totals = self._tcp[self._by_address[now.address]]
                totals["segments"] += segments
                totals["retransmits"] += now.retransmits - before.retransmits
                totals["needless"] += now.needless - before.needless
                totals["log_rate"] += segments * math.log(max(now.bytes_per_s, 1))  # for a geometric mean
                totals["window_full_s"] += (now.receiver_full_us - before.receiver_full_us) / 1e6
                totals["window_full_s"] += (now.sender_full_us - before.sender_full_us) / 1e6
        self._connections, self._is_first = connections, False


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

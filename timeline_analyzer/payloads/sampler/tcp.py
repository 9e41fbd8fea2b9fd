"""Asks the kernel about this user's TCP connections, as `ss -ti` does."""

from __future__ import annotations

import itertools
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

# Linux's numbers, from netlink.h, sock_diag.h and inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _INET_DIAG_INFO, _ESTABLISHED = 4, 20, 2, 1
_REQUEST, _DUMP_REQUEST = 0x1, 0x301
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
# Of inet_diag_msg: the family, the socket's id and the user. The id holds the two addresses.
_MESSAGE, _ADDRESSES = struct.Struct("=B3x48s12xI4x"), struct.Struct("=4x16s16s")
# Of tcp_info: unacked, total_retrans, bytes_acked, data_segs_out, delivery_rate, rwnd_limited, sndbuf_limited and
# dsack_dups. Linux 4.19 has all. An older one ends sooner, and what it lacks counts as 0.
_TCP_INFO = struct.Struct("=24xI72xI16xQ28xIQ8xQQ24xI")
_IPV4_IN_IPV6 = bytes(10) + b"\xff\xff"


class Connection(NamedTuple):
    key: tuple[int, bytes]  # the family and the socket's id
    address: bytes
    peer: bytes
    segments_in_flight: int = 0
    retransmits: int = 0
    sent_bytes: int = 0
    segments: int = 0
    bytes_per_s: int = 0  # what the path delivered when the connection last had enough to send
    receiver_full_us: int = 0
    sender_full_us: int = 0
    needless: int = 0  # retransmits of segments that had arrived after all


def own_connections() -> Iterator[Connection]:
    """Those to other hosts. Raises OSError."""
    for family in (socket.AF_INET, socket.AF_INET6):
        with _kernel() as kernel:
            kernel.send(_request(_DUMP_REQUEST, family, bytes(48)))
            for message in _answers(kernel):
                if message is None:
                    break
                user, connection = _parsed(message)
                if user == os.getuid() and connection.address != connection.peer:
                    yield connection


class Rereader:
    """Reads known connections again. This is far quicker than a search of all sockets."""

    def __init__(self) -> None:
        self._kernel: socket.socket | None = None

    def read(self, connections: list[Connection]) -> list[Connection]:
        """Those that still exist. Raises OSError."""
        kernel = self._kernel = self._kernel or _kernel()
        try:
            kernel.send(b"".join(_request(_REQUEST, *connection.key) for connection in connections))
            messages = list(itertools.islice(_answers(kernel), len(connections)))
        except OSError:
            kernel.close()  # late answers must not pass for those of the next request
            self._kernel = None
            raise
        return [_parsed(message)[1] for message in messages if message]


def _kernel() -> socket.socket:
    kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)
    kernel.settimeout(1)
    return kernel


def _request(flags: int, family: int, socket_id: bytes) -> bytes:
    request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _INET_DIAG_INFO - 1, 1 << _ESTABLISHED) + socket_id
    return _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, flags, 0, 0) + request


def _answers(kernel: socket.socket) -> Iterator[bytes | None]:
    """None stands for the end of a dump, or for an error."""
    while True:
        answer, start = kernel.recv(1 << 16), 0
        while start < len(answer):
            length, kind = _HEADER.unpack_from(answer, start)[:2]
            yield answer[start + _HEADER.size : start + length] if kind == _SOCK_DIAG_BY_FAMILY else None
            start += _aligned(length)


def _parsed(message: bytes) -> tuple[int, Connection]:
    """With its user."""
    family, socket_id, user = _MESSAGE.unpack_from(message)
    address, peer = (
        padded[:4] if family == socket.AF_INET else padded.replace(_IPV4_IN_IPV6, b"", 1)
        for padded in _ADDRESSES.unpack_from(socket_id)
    )
    info = dict(_attributes(message[_MESSAGE.size :])).get(_INET_DIAG_INFO, b"").ljust(_TCP_INFO.size, b"\0")
    return user, Connection((family, socket_id), address, peer, *_TCP_INFO.unpack_from(info))


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while start + _ATTRIBUTE.size <= len(data):
        length, kind = _ATTRIBUTE.unpack_from(data, start)
        yield kind, data[start + _ATTRIBUTE.size : start + length]
        start += _aligned(max(length, 1))


def _aligned(length: int) -> int:
    return (length + 3) // 4 * 4

"""For hosts with nothing but Python, under srun. The probes meet at the step's first host, over plain TCP.

Each connection begins with a token that only this check's probes know. Any other is closed.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import resource
import socket
import struct
import time
from typing import Any

from .world import World

_NUMBER = struct.Struct("!Q")
# A host can take minutes to start its probe. One that has started answers at once.
_MEETING_S, _GREETING_S, _RETRY_S = 600, 10, 0.2


def first_host(node_list: str) -> str:
    """Of Slurm's list. That of `rack[1-2]n[07,09],login` is rack1n07."""
    return re.sub(r"\[(\d+)[^\]]*\]", r"\1", node_list).partition(",")[0]


class SlurmWorld(World):
    """It raises OSError if the hosts cannot meet."""

    carrier = "tcp"

    def __init__(self, port: int, token: str) -> None:
        self.rank, self._size = int(os.environ["SLURM_NODEID"]), int(os.environ["SLURM_STEP_NUM_NODES"])
        self._token = token.encode()
        self._peers: dict[int, socket.socket] = {}
        with contextlib.suppress(OSError, ValueError):  # the first host holds a connection to each
            resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
        self._listener = socket.socket()
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._listener.bind(("", 0 if self.rank else port))
        self._listener.listen(self._size)
        self._listener.settimeout(_MEETING_S)
        if self.rank:
            self._connect(0, (first_host(os.environ["SLURM_STEP_NODELIST"]), port))
        for peer in () if self.rank else range(1, self._size):
            self._accept(peer)
        own_address = self._peers[0].getsockname()[0] if self.rank else ""
        self._addresses = self.allgather([own_address, self._listener.getsockname()[1]])

    def allgather(self, value: Any) -> list[Any]:
        own = json.dumps(value).encode()
        if self.rank:
            self._write(own, 0)
            text = bytes(self._read(0))
        else:
            text = b"[%s]" % b",".join([own, *map(self._read, range(1, self._size))])
            for peer in range(1, self._size):
                self._write(text, peer)
        return list(json.loads(text))

    def send(self, data: memoryview, peer: int) -> None:
        if peer not in self._peers:
            self._connect(peer, tuple(self._addresses[peer]))
        self._write(data, peer)

    def receive(self, buffer: memoryview, peer: int) -> int:
        self._accept(peer)
        size = _number_from(self._peers[peer])
        _fill(buffer[:size], self._peers[peer])
        return size

    def close(self) -> None:
        self.allgather(None)

    def _write(self, data: bytes | memoryview, peer: int) -> None:
        self._peers[peer].sendall(_NUMBER.pack(len(data)), socket.MSG_MORE if len(data) else 0)
        self._peers[peer].sendall(data)

    def _read(self, peer: int) -> bytearray:
        data = bytearray(_number_from(self._peers[peer]))
        _fill(memoryview(data), self._peers[peer])
        return data

    def _connect(self, peer: int, address: Any) -> None:
        deadline = time.monotonic() + _MEETING_S
        while True:
            try:
                connection = socket.create_connection(address, _GREETING_S)
                break
            except ConnectionRefusedError:  # it does not listen yet
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_S)
        connection.sendall(self._token + _NUMBER.pack(self.rank))
        self._keep(peer, connection)

    def _accept(self, peer: int) -> None:
        while peer not in self._peers:
            connection, token = self._listener.accept()[0], bytearray(len(self._token))
            connection.settimeout(_GREETING_S)
            with contextlib.suppress(OSError):
                _fill(memoryview(token), connection)
                if token == self._token:
                    self._keep(_number_from(connection), connection)
                    continue
            connection.close()

    def _keep(self, peer: int, connection: socket.socket) -> None:
        connection.settimeout(None)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers[peer] = connection


def _number_from(connection: socket.socket) -> int:
    data = bytearray(_NUMBER.size)
    _fill(memoryview(data), connection)
    return int(_NUMBER.unpack(data)[0])


def _fill(buffer: memoryview, connection: socket.socket) -> None:
    while len(buffer):
        count = connection.recv_into(buffer)
        if not count:
            raise ConnectionError("another host's probe has ended")
        buffer = buffer[count:]

"""Measures the link between two hosts: with the job's library, and with plain TCP on each interface."""

from __future__ import annotations

import contextlib
import ipaddress
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..probe import read
from .world import World

# Short messages finish inside socket buffers and a shaper's burst, and read several times too fast.
_FIRST_BYTES, MOST_BYTES, _LONG_ENOUGH_S = 1 << 20, 128 << 20, 0.25
_PINGS, _PING_TIME_S = 200, 0.2
# A firewall may drop a connection in silence, and a wrong MTU may stall one.
_CONNECT_S, _STALL_S = 5, 30
_HEADER_BYTES = 8


def sent_bytes() -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in (read("/proc/net/dev") or "").splitlines()[2:])
    return {row[0]: int(row[9]) for row in rows if len(row) > 9}


def measure_rate(exchange: Callable[[int], float]) -> dict[str, Any]:
    """`exchange` sends so many bytes, and returns the seconds until a one-byte reply shows that they have arrived."""
    size = _FIRST_BYTES
    while exchange(size) < _LONG_ENOUGH_S and size < MOST_BYTES:
        size *= 2
    before = sent_bytes()
    seconds = min(exchange(size), exchange(size))
    used = [name for name, count in sent_bytes().items() if count - before.get(name, 0) > size / 10]
    return {"gbit_s": size * 8 / seconds / 1e9, "interfaces": used, "bytes": 3 * size}


def measure_link(world: World, peer: int, buffer: memoryview) -> dict[str, Any]:
    def exchange(size: int) -> float:
        started = time.perf_counter()
        world.send(buffer[:size], peer)
        world.receive(buffer[:1], peer)
        return time.perf_counter() - started

    exchange(1)  # connects
    pings = [exchange(1)]
    while len(pings) < _PINGS and sum(pings) < _PING_TIME_S:
        pings.append(exchange(1))
    rate = measure_rate(exchange)
    world.send(buffer[:0], peer)
    return {**rate, "latency_us": statistics.median(pings) / 2 * 1e6}


def answer_link(world: World, peer: int, buffer: memoryview) -> None:
    """An empty message ends it."""
    while world.receive(buffer, peer):
        world.send(buffer[:1], peer)


def routes(own: dict[str, str], other: dict[str, str]) -> list[tuple[str, str, str]]:
    """For each interface that two hosts share: its name here, the address here, and the address there."""
    found = []
    for name, address in own.items():
        here = ipaddress.ip_interface(address)
        theirs = {other_name: ipaddress.ip_interface(text) for other_name, text in other.items()}
        on_subnet = {other_name: there for other_name, there in theirs.items() if there.network == here.network}
        there = on_subnet.get(name) or next(iter(on_subnet.values()), None) or theirs.get(name)
        if there and there.ip != here.ip:
            found.append((name, str(here.ip), str(there.ip)))
    return found


def measure_tcp(here: str, there: str, port: int, buffer: memoryview) -> dict[str, Any]:
    with socket.create_connection((there, port), _CONNECT_S, (here, 0)) as connection:
        connection.settimeout(_STALL_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def exchange(size: int) -> float:
            started = time.perf_counter()
            connection.sendall(size.to_bytes(_HEADER_BYTES, "big"))
            connection.sendall(buffer[:size])
            if not connection.recv(1):
                raise ConnectionError("the other host closed the connection")
            return time.perf_counter() - started

        return measure_rate(exchange)


def answer_tcp(listener: socket.socket, sender: str, buffer: memoryview) -> None:
    """Takes one connection, from the sender alone, and throws its bytes away."""
    listener.settimeout(2 * _CONNECT_S)
    connection, (address, _) = listener.accept()
    connection.settimeout(_STALL_S)
    with connection, connection.makefile("rb") as stream:
        for header in iter(lambda: stream.read(_HEADER_BYTES) if address == sender else b"", b""):
            stream.readinto(buffer[: int.from_bytes(header, "big")])
            connection.sendall(b"1")


def measure_interfaces(
    world: World, peer: int, shared: list[tuple[str, str, str]], buffer: memoryview
) -> Iterator[dict[str, Any]]:
    """`shared` is what `routes` gives."""
    for name, here, there in shared:
        port = int.from_bytes(buffer[: world.receive(buffer, peer)], "big")
        try:
            yield {"name": name, **measure_tcp(here, there, port, buffer)}
        except OSError as error:
            yield {"name": name, "problem": str(error)}


def answer_interfaces(world: World, peer: int, shared: list[tuple[str, str, str]], buffer: memoryview) -> None:
    """`shared` is the sender's. That one reports every failure."""
    for _, sender, own in shared:
        with socket.socket() as listener:
            with contextlib.suppress(OSError):
                listener.bind((own, 0))
                listener.listen(1)
            world.send(memoryview(bytearray(listener.getsockname()[1].to_bytes(2, "big"))), peer)
            with contextlib.suppress(OSError):
                answer_tcp(listener, sender, buffer)

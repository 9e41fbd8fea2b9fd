"""Reports each host as the probe does. Then it measures MPI's links, and plain TCP on each interface that hosts share.

It needs mpi4py, travels together with the probe, and runs on Python 3.7 and later.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from ..probe import counters_report, emit, host_name, host_report, interfaces, read

_LOCAL_RANK = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "HOROVOD_LOCAL_RANK", "SLURM_LOCALID")
# Short messages finish inside socket buffers and a shaper's burst, and read several times too fast.
_FIRST_BYTES, _MOST_BYTES, _LONG_ENOUGH_S = 1 << 20, 128 << 20, 0.25
_PINGS, _PING_TIME_S = 200, 0.5
# A firewall may drop a connection in silence, and a wrong MTU may stall one.
_CONNECT_S, _STALL_S = 5, 30
_HEADER_BYTES = 8


def rounds(count: int) -> list[list[tuple[int, int]]]:
    """Every pair once, and no host twice in a round: a round-robin tournament."""
    seats = [*range(count), *[-1] * (count % 2)]
    plan = []
    for _ in range(len(seats) - 1):
        pairs = [(seats[n], seats[-1 - n]) for n in range(len(seats) // 2)]
        plan.append([pair for pair in pairs if -1 not in pair])
        seats.insert(1, seats.pop())
    return plan


def sent_bytes() -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in (read("/proc/net/dev") or "").splitlines()[2:])
    return {row[0]: int(row[9]) for row in rows if len(row) > 9}


def measure_rate(exchange: Callable[[int], float]) -> dict[str, Any]:
    """`exchange` sends so many bytes, and returns the seconds until a one-byte reply shows that they have arrived."""
    size = _FIRST_BYTES
    while exchange(size) < _LONG_ENOUGH_S and size < _MOST_BYTES:
        size *= 2
    before = sent_bytes()
    seconds = min(exchange(size), exchange(size))
    used = [name for name, count in sent_bytes().items() if count - before.get(name, 0) > size / 10]
    return {"gbit_s": size * 8 / seconds / 1e9, "interfaces": used, "bytes": 3 * size}


def measure_mpi(comm: Any, peer: int, buffer: memoryview) -> dict[str, Any]:
    reply = bytearray(1)

    def exchange(size: int) -> float:
        started = time.perf_counter()
        comm.Send(buffer[:size], peer)
        comm.Recv(reply, peer)
        return time.perf_counter() - started

    exchange(1)  # connects
    pings = [exchange(1)]
    while len(pings) < _PINGS and sum(pings) < _PING_TIME_S:
        pings.append(exchange(1))
    rate = measure_rate(exchange)
    comm.Send(buffer[:0], peer, tag=1)
    return {**rate, "latency_us": statistics.median(pings) / 2 * 1e6}


def answer_mpi(comm: Any, peer: int, buffer: memoryview, status: Any) -> None:
    while True:
        comm.Recv(buffer, peer, status=status)
        if status.Get_tag() == 1:
            return
        comm.Send(buffer[:1], peer)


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


def measure_interfaces(comm: Any, names: list[str], buffer: memoryview) -> None:
    """Two rounds reach every host, so the time does not grow with their number."""
    up = [entry for entry in interfaces("/sys") or [] if entry["address"] and entry["operstate"] != "down"]
    addresses, me = comm.allgather({entry["name"]: entry["address"] for entry in up}), comm.Get_rank()
    for pairs in rounds(len(names))[:2]:
        comm.Barrier()
        for sender, receiver in [pair for pair in pairs if me in pair]:
            for name, here, there in routes(addresses[sender], addresses[receiver]):
                if me == sender:
                    report = {"kind": "interface", "from": names[me], "to": names[receiver], "name": name}
                    try:
                        emit({**report, **measure_tcp(here, there, comm.recv(source=receiver), buffer)})
                    except OSError as error:
                        emit({**report, "problem": str(error)})
                    continue
                with socket.socket() as listener:
                    with contextlib.suppress(OSError):  # the sender reports every failure
                        listener.bind((there, 0))
                        listener.listen(1)
                    comm.send(listener.getsockname()[1], sender)
                    with contextlib.suppress(OSError):
                        answer_tcp(listener, here, buffer)


def measure_links(comm: Any, status: Any) -> None:
    names, me = comm.allgather(host_name()), comm.Get_rank()
    buffer = memoryview(bytearray(_MOST_BYTES))
    emit(counters_report("/"))
    for pairs in rounds(len(names)):
        comm.Barrier()
        for sender, receiver in [*pairs, *[(second, first) for first, second in pairs]]:
            if me == sender:
                emit({"kind": "link", "from": names[me], "to": names[receiver], **measure_mpi(comm, receiver, buffer)})
            elif me == receiver:
                answer_mpi(comm, sender, buffer, status)
    emit(counters_report("/"))
    measure_interfaces(comm, names, buffer)


def main() -> None:
    leads_host = next((os.environ[name] for name in _LOCAL_RANK if name in os.environ), "0") == "0"
    if leads_host:
        emit(host_report("/", quick=False))
    try:
        import mpi4py

        # As Horovod does. openib connects on RoCE only without threads.
        mpi4py.rc.threads = os.environ.get("HOROVOD_MPI_THREADS_DISABLE", "0") in ("", "0")
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        if leads_host:
            emit({"kind": "problem", "text": f"mpi4py does not load in {sys.executable}: {error}"[:300]})
        return
    leaders = MPI.COMM_WORLD.Split(0 if leads_host else MPI.UNDEFINED)
    if leads_host:
        measure_links(leaders, MPI.Status())
    waiting = MPI.COMM_WORLD.Ibarrier()
    while not waiting.Test():  # a blocking wait would spin, and take CPU time from the measurement
        time.sleep(0.02)


if __name__ == "__main__":
    main()

"""The probes of all hosts, one on each, and the way in which they reach each other."""

from __future__ import annotations

import os
import time
from typing import Any

_POLL_S = 0.005


class World:
    carrier: str  # of the measured bytes
    rank: int

    def allgather(self, value: Any) -> list[Any]:
        """The value must fit JSON. Waiting here takes no CPU time from a host that is measuring."""
        raise NotImplementedError

    def send(self, data: memoryview, peer: int) -> None:
        raise NotImplementedError

    def receive(self, buffer: memoryview, peer: int) -> int:
        """Returns the number of bytes."""
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class LoneWorld(World):
    carrier, rank = "", 0

    def allgather(self, value: Any) -> list[Any]:
        return [value]

    def close(self) -> None:
        pass


class MpiWorld(World):
    """It raises ImportError or RuntimeError without a working mpi4py. Every rank must make one, and close it."""

    carrier = "mpi"

    def __init__(self, leads_host: bool) -> None:
        import mpi4py

        # As Horovod does. openib connects on RoCE only without threads.
        mpi4py.rc.threads = os.environ.get("HOROVOD_MPI_THREADS_DISABLE", "0") in ("", "0")
        from mpi4py import MPI

        self._mpi, self.ranks = MPI, MPI.COMM_WORLD.Get_size()
        self._leaders = MPI.COMM_WORLD.Split(0 if leads_host else MPI.UNDEFINED)
        self.rank = self._leaders.Get_rank() if leads_host else -1

    def allgather(self, value: Any) -> list[Any]:
        _meet(self._leaders)
        values: list[Any] = self._leaders.allgather(value)
        return values

    def send(self, data: memoryview, peer: int) -> None:
        self._leaders.Send(data, peer)

    def receive(self, buffer: memoryview, peer: int) -> int:
        status = self._mpi.Status()
        self._leaders.Recv(buffer, peer, status=status)
        return int(status.Get_count())

    def close(self) -> None:
        _meet(self._mpi.COMM_WORLD, _POLL_S * 4)


def _meet(communicator: Any, poll_s: float = _POLL_S) -> None:
    """A blocking call would spin."""
    waiting = communicator.Ibarrier()
    while not waiting.Test():
        time.sleep(poll_s)

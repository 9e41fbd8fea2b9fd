"""Measures the links as `links.py` does, for hosts that have PyTorch and no MPI. torchrun starts it once on each."""

from __future__ import annotations

import os
from typing import Any

from .links import measure_links
from ..probe import emit, host_report


class Status:
    tag = 0

    def Get_tag(self) -> int:
        return self.tag


class GlooWorld:
    """It has those methods of mpi4py's communicator that the measurement calls."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._distributed = torch, torch.distributed
        self.Get_rank, self.Barrier = self._distributed.get_rank, self._distributed.barrier

    def allgather(self, value: Any) -> list[Any]:
        values = [None] * self._distributed.get_world_size()
        self._distributed.all_gather_object(values, value)
        return values

    def send(self, number: int, peer: int, tag: int = 0) -> None:
        self._distributed.send(self._torch.tensor([number, tag]), peer)

    def recv(self, source: int, status: Status | None = None) -> int:
        header = self._torch.tensor([0, 0])
        self._distributed.recv(header, source)
        if status:
            status.tag = int(header[1])
        return int(header[0])

    def Send(self, data: memoryview, peer: int, tag: int = 0) -> None:
        """Gloo's receiver must know the size beforehand."""
        self.send(len(data), peer, tag)
        if len(data):
            self._distributed.send(self._torch.frombuffer(data, dtype=self._torch.uint8), peer)

    def Recv(self, buffer: Any, peer: int, status: Status | None = None) -> None:
        size = self.recv(peer, status)
        if size:
            self._distributed.recv(self._torch.frombuffer(buffer, dtype=self._torch.uint8, count=size), peer)


def main() -> None:
    emit(host_report("/", quick=True))
    import torch

    torch.distributed.init_process_group("gloo")
    measure_links(GlooWorld(torch), Status())
    torch.distributed.barrier()
    os._exit(0)  # Gloo sometimes hangs at a normal exit

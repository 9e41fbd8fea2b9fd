"""For hosts that have PyTorch and no MPI. torchrun starts the probe once on each."""

from __future__ import annotations

import os
from typing import Any

from .world import World


class GlooWorld(World):
    carrier = "gloo"

    def __init__(self) -> None:
        import torch

        self._torch, self._distributed = torch, torch.distributed
        self._distributed.init_process_group("gloo")
        self.rank = self._distributed.get_rank()

    def allgather(self, value: Any) -> list[Any]:
        values = [None] * self._distributed.get_world_size()
        self._distributed.all_gather_object(values, value)
        return values

    def send(self, data: memoryview, peer: int) -> None:
        """Gloo's receiver must know the size beforehand."""
        self._distributed.send(self._torch.tensor([len(data)]), peer)
        if len(data):
            self._distributed.send(self._torch.frombuffer(data, dtype=self._torch.uint8), peer)

    def receive(self, buffer: memoryview, peer: int) -> int:
        header = self._torch.tensor([0])
        self._distributed.recv(header, peer)
        size = int(header[0])
        if size:
            self._distributed.recv(self._torch.frombuffer(buffer, dtype=self._torch.uint8, count=size), peer)
        return size

    def close(self) -> None:
        self._distributed.barrier()
        os._exit(0)  # Gloo sometimes hangs at a normal exit

"""One training loop on real PyTorch over Gloo. It has no profiler of its own, and writes its own step times.

usage: ddp_job.py JOB.json STEPS.json

Beside STEPS.json, each rank writes how long it computed in each step.
JOB.json holds the fields of `pairs.Job`. The file runs in PyTorch's environment, so it imports nothing of ours.
"""

from __future__ import annotations

import contextlib
import json
import os
import random
import sys
import time
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

# About one millisecond of real compute on one core. The amount of work is fixed, so a busy core stretches it.
_MATRIX, _PRODUCTS_PER_MS = torch.ones(384, 384), 0.8
_ACCUMULATED_PASSES, _METRICS, _BUCKET_MB = 3, 6, 0.5

JOB = SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text()))
COMPUTED_MS: list[float] = []


def compute(ms: float, phase: str) -> None:
    if dist.get_rank() == JOB.late_rank and JOB.late_in == phase:
        ms *= JOB.slowdown
    if dist.get_rank() in JOB.slow_ranks:
        ms *= JOB.slowdown
    started = time.perf_counter()
    if JOB.real_compute:
        for _ in range(round(ms * _PRODUCTS_PER_MS)):
            torch.mm(_MATRIX, _MATRIX)
    else:
        time.sleep(ms / 1e3)
    COMPUTED_MS[-1] += (time.perf_counter() - started) * 1e3


class Work(torch.autograd.Function):
    """Stands for a layer's arithmetic, in both passes."""

    @staticmethod
    def forward(context: Any, value: Any, weight: Any, share: float) -> Any:
        context.share, context.shape = share, weight.shape
        compute(JOB.forward_ms * share, "forward")
        if JOB.loop == "syncbn":
            dist.all_reduce(torch.ones(256))
        return value + weight[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        compute(JOB.backward_ms * context.share, "backward")
        return gradient, torch.ones(context.shape), None


class Layer(torch.nn.Module):
    def __init__(self, size: int, share: float) -> None:
        super().__init__()
        self.weight, self.share = torch.nn.Parameter(torch.zeros(size // 4)), share

    def forward(self, value: Any) -> Any:
        return Work.apply(value, self.weight, self.share)


class Network:
    def __init__(self, scale: float) -> None:
        layers = [
            Layer(round(size * scale), work * scale) for size, work in zip(JOB.sizes, JOB.layer_work, strict=True)
        ]
        self.model: Any = torch.nn.Sequential(*layers)
        if JOB.loop == "fsdp":
            from torch.distributed.fsdp import fully_shard

            mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
            for module in (*layers, self.model):
                fully_shard(module, mesh=mesh)
        elif JOB.loop != "by-hand":
            self.model = DistributedDataParallel(self.model, bucket_cap_mb=_BUCKET_MB)
        if JOB.loop == "fp16":
            from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

            self.model.register_comm_hook(None, fp16_compress_hook)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-6)

    def update(self) -> None:
        passes = _ACCUMULATED_PASSES if JOB.loop == "accumulate" else 1
        self.optimizer.zero_grad()
        for number in range(1, passes + 1):
            with self.model.no_sync() if number < passes else contextlib.nullcontext():
                self.model(torch.ones(1, requires_grad=True)).sum().backward()
        if JOB.loop == "by-hand":
            for weight in self.model.parameters():
                dist.all_reduce(weight.grad)
        self.optimizer.step()


class Batches(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return JOB.steps

    def __getitem__(self, step: int) -> int:
        is_late = dist.get_rank() == JOB.late_rank and step % JOB.late_every == 0
        time.sleep((JOB.loader_ms + JOB.late_ms * is_late) / 1e3)
        return step


def main() -> None:
    torch.set_num_threads(1)  # the ranks share the machine's cores
    dist.init_process_group("gloo")
    networks = [Network(1), Network(0.5)] if JOB.loop == "gan" else [Network(1)]
    extra = torch.ones(JOB.extra_bytes // 4 // dist.get_world_size() * dist.get_world_size())
    ends = [time.perf_counter()]
    for step in torch.utils.data.DataLoader(Batches()):
        COMPUTED_MS.append(0)
        compute(random.Random(int(step)).uniform(0, JOB.jitter_ms), "")
        if JOB.loop == "alltoall":
            dist.all_to_all_single(torch.empty_like(extra), extra)
        pending = dist.all_reduce(extra, async_op=True) if JOB.loop == "overlap" else None
        for network in networks:
            network.update()
        if pending:
            pending.wait()
        for _ in range(_METRICS * (JOB.loop == "metrics")):
            dist.all_reduce(torch.ones(1))
        ends.append(time.perf_counter())
    Path(sys.argv[2]).with_name(f"computed-{dist.get_rank()}.json").write_text(json.dumps(COMPUTED_MS))
    if dist.get_rank() == 0:
        Path(sys.argv[2]).write_text(json.dumps([1e3 * (end - begin) for begin, end in pairwise(ends)]))
    dist.barrier()
    os._exit(0)  # Gloo sometimes hangs at a normal exit


if __name__ == "__main__":
    main()

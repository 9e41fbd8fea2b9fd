"""A hybrid job on PyTorch's own pipelining, tensor parallelism, FSDP2, DDP and alltoall, over Gloo.

usage: hybrid_job.py JOB.json STEPS.json

A sleep stands in for most of the compute. It grows with the tokens of a micro-batch, as real work does.
JOB.json holds the fields of `hybrid_pairs.HybridJob`. The file runs in PyTorch's environment, and imports none of ours.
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

JOB = SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text()))
_WIDTH, _SEQUENCES, _BACKWARD_FACTOR = 32, 16, 2


def compute(ms: float) -> None:
    time.sleep(ms * (JOB.slowdown if dist.get_rank() == JOB.slow_rank else 1) / 1e3)


class Work(torch.autograd.Function):
    """Stands for a layer's arithmetic, in both passes."""

    @staticmethod
    def forward(context: Any, value: Any, weight: Any, batch_ms: float) -> Any:
        context.ms = batch_ms * value.shape[0] * value.shape[1] / (_SEQUENCES * JOB.length)
        context.shape = weight.shape
        compute(context.ms)
        return value + weight[0]

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        compute(_BACKWARD_FACTOR * context.ms)
        return gradient, torch.ones(context.shape), None


class Exchange(torch.autograd.Function):
    """Sends tokens to their experts, and their gradients back."""

    @staticmethod
    def forward(context: Any, value: Any, group: Any) -> Any:
        context.group = group
        received = torch.empty_like(value)
        dist.all_to_all_single(received, value.contiguous(), group=group)
        return received

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return Exchange.forward(context, gradient, context.group), None


class Layer(torch.nn.Module):
    def __init__(self, batch_ms: float, experts: Any) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(JOB.layer_bytes // 4))
        self.up, self.down = torch.nn.Linear(_WIDTH, 8, bias=False), torch.nn.Linear(8, _WIDTH, bias=False)
        self.batch_ms, self.experts = batch_ms, experts

    def forward(self, value: Any) -> Any:
        if self.experts:
            value = Exchange.apply(value, self.experts)
        return value + self.down(self.up(Work.apply(value, self.weight, self.batch_ms)))


def make_model(mesh: Any, batch_ms: float) -> Any:
    experts = mesh["dp"].get_group() if JOB.has_experts else None
    layers = [Layer(batch_ms / JOB.layers, experts) for _ in range(JOB.layers)]
    model: Any = torch.nn.Sequential(*layers)
    if JOB.tensor > 1:
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        for layer in layers:
            parallelize_module(layer, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    if JOB.is_sharded:
        from torch.distributed.fsdp import fully_shard

        for module in (*layers, model):
            fully_shard(module, mesh=mesh["dp"], reshard_after_forward=JOB.microbatches == 1)
    elif JOB.data > 1 and JOB.tensor == JOB.stages == 1:
        model = DistributedDataParallel(model, process_group=mesh["dp"].get_group(), bucket_cap_mb=JOB.bucket_mb)
    return model


def make_schedule(mesh: Any, chunks: list[Any]) -> Any:
    from torch.distributed import pipelining

    place, count = mesh["pp"].get_local_rank(), JOB.stages * len(chunks)
    stages = [
        pipelining.PipelineStage(
            chunk, place + number * JOB.stages, count, torch.device("cpu"), group=mesh["pp"].get_group()
        )
        for number, chunk in enumerate(chunks)
    ]
    kind = getattr(pipelining, f"Schedule{JOB.schedule}")
    return kind(stages if len(stages) > 1 else stages[0], JOB.microbatches, loss_fn=lambda value, _: value.mean())


def make_batch(step: int, replica: int) -> Any:
    """The twin of an uneven job has the same tokens in each step, shared out evenly."""
    draw = random.Random(f"{JOB.seed}/{step}")
    factors = [draw.uniform(1 - JOB.length_spread, 1 + JOB.length_spread) for _ in range(JOB.data)]
    factor = factors[replica] if JOB.is_uneven else sum(factors) / len(factors)
    return torch.ones(_SEQUENCES, round(JOB.length * factor), _WIDTH)


def accumulate(model: Any, batch: Any) -> None:
    for number, part in enumerate(batch.chunk(JOB.microbatches), 1):
        is_silent = number < JOB.microbatches and not JOB.forgets_no_sync
        if JOB.is_sharded:
            model.set_requires_gradient_sync(not is_silent)
            model.set_reshard_after_backward(number == JOB.microbatches)
        with model.no_sync() if is_silent and hasattr(model, "no_sync") else contextlib.nullcontext():
            model(part).mean().backward()


def main() -> None:
    torch.set_num_threads(1)  # the ranks share the machine's cores
    dist.init_process_group("gloo")
    sizes = {"pp": JOB.stages, "dp": JOB.data, "tp": JOB.tensor}
    mesh = dist.init_device_mesh("cpu", tuple(sizes[name] for name in JOB.order), mesh_dim_names=tuple(JOB.order))
    stage, parts = mesh["pp"].get_local_rank(), 2 if JOB.schedule.startswith("Interleaved") else 1
    share = JOB.stage_shares[stage] if JOB.stage_shares else 1
    chunks = [make_model(mesh, JOB.forward_ms * share / parts) for _ in range(parts)]
    schedule = make_schedule(mesh, chunks) if JOB.stages > 1 else None
    weights = [weight for chunk in chunks for weight in chunk.parameters()]
    optimizer = torch.optim.SGD(weights, lr=1e-6, foreach=False)
    reduces_by_hand = JOB.data > 1 and not JOB.is_sharded and not isinstance(chunks[0], DistributedDataParallel)
    ends = [time.perf_counter()]
    for step in range(JOB.steps):
        batch = make_batch(step, mesh["dp"].get_local_rank())
        optimizer.zero_grad()
        if schedule:
            schedule.step(*([batch] if stage == 0 else []), target=batch if stage == JOB.stages - 1 else None)
        else:
            accumulate(chunks[0], batch)
        for layer in (layer for chunk in chunks for layer in chunk) if reduces_by_hand else ():
            dist.all_reduce(layer.weight.grad, group=mesh["dp"].get_group())
        optimizer.step()
        ends.append(time.perf_counter())
    if dist.get_rank() == 0:
        Path(sys.argv[2]).write_text(json.dumps([1e3 * (end - begin) for begin, end in pairwise(ends)]))
    dist.barrier()
    os._exit(0)  # Gloo sometimes hangs at a normal exit


if __name__ == "__main__":
    main()

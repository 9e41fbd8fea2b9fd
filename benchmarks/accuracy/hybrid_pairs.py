"""Draws pairs of hybrid jobs from a seed: one with a fault, and its twin without."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class HybridJob:
    """A run of `hybrid_job.py`."""

    stages: int = 1
    data: int = 1
    tensor: int = 1
    order: tuple[str, ...] = ("pp", "dp", "tp")  # of the mesh: ranks that differ only in the last are neighbours
    is_sharded: bool = False
    has_experts: bool = False
    schedule: str = "1F1B"
    microbatches: int = 1
    layers: int = 2
    layer_bytes: int = 200_000
    bucket_mb: float = 0.1
    length: int = 64
    length_spread: float = 0
    forward_ms: float = 150  # of a whole batch, on one rank
    steps: int = 21
    seed: int = 0
    hosts: int = 2
    link_mbit_s: int | None = None
    slow_host: int | None = None  # only its link has that rate
    slow_rank: int | None = None
    slowdown: float = 1
    stage_shares: tuple[float, ...] = ()
    is_uneven: bool = False
    forgets_no_sync: bool = False

    @property
    def ranks(self) -> int:
        return self.stages * self.data * self.tensor


@dataclass(frozen=True)
class HybridPair:
    name: str
    faulty: HybridJob
    twin: HybridJob
    finding: str
    ranks: list[int] = field(default_factory=list)
    host: int | None = None  # whose link is slow


_MESHES: dict[str, dict[str, Any]] = {
    "1f1b": {"stages": 4, "microbatches": 8, "layers": 1},
    "gpipe-data": {"stages": 2, "data": 2, "microbatches": 8, "layers": 1, "schedule": "GPipe"},
    "1f1b-data": {"stages": 2, "data": 2, "microbatches": 8, "layers": 1},
    "interleaved-data": {"stages": 2, "data": 2, "microbatches": 4, "layers": 1, "schedule": "Interleaved1F1B"},
    "1f1b-fsdp": {"stages": 2, "data": 2, "microbatches": 4, "layers": 1, "is_sharded": True},
    "1f1b-tensor": {"stages": 2, "tensor": 2, "microbatches": 4, "layers": 1},
    "all-three": {"stages": 2, "data": 2, "tensor": 2, "microbatches": 4, "layers": 1, "forward_ms": 250},
    "tensor": {"tensor": 4},
    "tensor-data": {"data": 2, "tensor": 2},
    "tensor-fsdp": {"data": 2, "tensor": 2, "is_sharded": True},
    "fsdp": {"data": 4, "is_sharded": True},
    "experts": {"data": 4, "has_experts": True},
    "experts-tensor": {"data": 2, "tensor": 2, "has_experts": True},
    "ddp": {"data": 4, "layers": 8},
}
# The meshes on which each fault is tried.
_TRIALS = {
    "slow-rank": [name for name in _MESHES if name not in ("1f1b", "ddp")],
    "heavy-stage": ["1f1b", "gpipe-data", "1f1b-data", "interleaved-data", "1f1b-fsdp", "1f1b-tensor", "all-three"],
    "few-microbatches": ["1f1b", "gpipe-data"],
    "uneven-lengths": ["fsdp", "tensor-data", "ddp"],
    "slow-link": ["tensor-fsdp", "experts", "1f1b-data"],
    "slow-host-link": ["1f1b"],
    "tensor-across-hosts": ["tensor-data", "tensor-fsdp"],
    "no-sync": ["ddp", "fsdp"],
    "one-bucket": ["ddp"],
}


def hybrid_pairs(seed: int) -> list[HybridPair]:
    pairs = []
    for fault, meshes in _TRIALS.items():
        for mesh in meshes:
            twin = HybridJob(**_MESHES[mesh], seed=seed)
            twin = replace(twin, forward_ms=twin.forward_ms * random.Random(f"{seed}/{mesh}").uniform(0.9, 1.2))
            pairs.append(with_fault(f"{mesh}-{fault}", fault, twin, random.Random(f"{seed}/{mesh}/{fault}")))
    return pairs


def with_fault(name: str, fault: str, twin: HybridJob, draw: random.Random) -> HybridPair:
    if fault == "slow-rank":
        rank = draw.randrange(twin.ranks)
        faulty = replace(twin, slow_rank=rank, slowdown=draw.uniform(1.3, 1.9))
        return HybridPair(name, faulty, twin, "negotiation-delay", [rank])
    if fault == "heavy-stage":
        stage, extra, width = draw.randrange(twin.stages), draw.uniform(0.3, 0.5), twin.ranks // twin.stages
        shares = tuple(1 + extra if other == stage else 1 - extra / (twin.stages - 1) for other in range(twin.stages))
        ranks = list(range(stage * width, (stage + 1) * width))
        return HybridPair(name, replace(twin, stage_shares=shares), twin, "unbalanced-pipeline", ranks)
    if fault == "few-microbatches":
        few, enough = (replace(twin, microbatches=count * twin.stages) for count in (1, 4))
        return HybridPair(name, few, enough, "pipeline-bubble")
    if fault == "uneven-lengths":
        twin = replace(twin, length_spread=draw.uniform(0.6, 0.8))
        return HybridPair(name, replace(twin, is_uneven=True), twin, "uneven-work")
    return _with_a_slow_link(name, fault, twin, draw)


def _with_a_slow_link(name: str, fault: str, twin: HybridJob, draw: random.Random) -> HybridPair:
    """Each rate makes the transfers take about as long as a backward pass."""
    factor = draw.uniform(0.8, 1.25)
    if twin.stages > 1:  # a micro-batch must be larger than what the shaper lets through at once
        twin = replace(twin, length=1024)
        factor *= 5
    if fault == "slow-link":
        return HybridPair(name, replace(twin, link_mbit_s=math.ceil(factor * 12)), twin, "slow-transfer")
    if fault == "slow-host-link":
        twin, host = replace(twin, hosts=4), draw.choice([1, 2])
        faulty = replace(twin, link_mbit_s=math.ceil(factor * 10), slow_host=host)
        return HybridPair(name, faulty, twin, "slow-transfer", [host], host)
    if fault == "tensor-across-hosts":
        twin = replace(twin, link_mbit_s=math.ceil(factor * 60), length=256, layer_bytes=20_000)
        return HybridPair(name, replace(twin, order=("pp", "tp", "dp")), twin, "tensor-across-hosts")
    twin = replace(twin, link_mbit_s=math.ceil(factor * 90), layer_bytes=1_600_000 // twin.layers)
    if fault == "no-sync":
        twin = replace(twin, microbatches=4, forward_ms=twin.forward_ms / 2, link_mbit_s=math.ceil(factor * 200))
        return HybridPair(name, replace(twin, forgets_no_sync=True), twin, "repeated-reduction")
    return HybridPair(name, replace(twin, bucket_mb=100), twin, "no-overlap")

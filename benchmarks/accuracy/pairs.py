"""Draws pairs of jobs from a seed: one with a fault, and its twin without."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace

LOOPS = (
    *("plain", "accumulate", "gan", "critic", "groups", "alltoall"),
    *("features", "syncbn", "metrics", "validation", "by-hand"),
)
# The two lengths share no factor, so 66 pairs in a row hold every combination once.
FAULTS = ("slow-link", "late-input", "long-cycle", "slow-rank", "link-and-late", "late-sometimes")
DDP_LOOPS = ("plain", "accumulate", "gan", "metrics", "syncbn", "alltoall", "overlap", "by-hand", "fp16", "fsdp")
DDP_FAULTS = (
    "slow-link",
    "late-input",
    "late-forward",
    "late-backward",
    "link-and-late",
    "late-sometimes",
    "slow-input",
)
# The phase in which a profile must place a late rank's loss.
PHASES = {"late-input": "input", "late-sometimes": "input", "late-forward": "forward", "late-backward": "backward"}
# The finding that names each fault.
CAUSES = {
    "slow-link": ["slow-transfer"],
    "late-input": ["negotiation-delay"],
    "slow-rank": ["negotiation-delay"],
    "late-sometimes": ["negotiation-delay"],
    "late-forward": ["negotiation-delay"],
    "late-backward": ["negotiation-delay"],
    "slow-input": ["input-bound"],
    "long-cycle": ["long-cycle"],
    "link-and-late": ["slow-transfer", "negotiation-delay"],
}
# A step's compute and its bytes, as multiples of the plain loop's.
_COMPUTE = {"accumulate": 3, "gan": 1.5, "critic": 2.5}
_BYTES = {"gan": 1.5, "critic": 2.5, "fp16": 0.5, "fsdp": 2}
# For `forecast --hosts`: the loop, the framework, and the number of hosts to which a job on two grows.
_GROWN = (
    *(("plain", "tensorflow", 4), ("groups", "tensorflow", 4), ("gan", "tensorflow", 4), ("plain", "tensorflow", 3)),
    *(("plain", "torch", 4), ("gan", "torch", 4), ("alltoall", "torch", 4), ("groups", "torch", 6)),
    *(("plain", "ddp", 4), ("fsdp", "ddp", 4), ("by-hand", "ddp", 3)),
)


@dataclass(frozen=True)
class Job:
    """A run of `job.py`, of `ddp_job.py` where `framework` is "ddp", or of `hvd-timeline bench` with `bench_flags`."""

    framework: str = "torch"
    loop: str = "plain"
    real_compute: bool = False
    steps: int = 18
    sizes: list[int] = field(default_factory=list)  # the gradients' bytes
    layer_work: list[float] = field(default_factory=list)  # each gradient's share of the backward pass
    forward_ms: float = 0
    backward_ms: float = 0
    jitter_ms: float = 0
    extra_bytes: int = 0  # of an alltoall or an allgather
    named_calls: bool = False  # whether the loop's own allreduces have names
    bench_flags: list[str] = field(default_factory=list)
    hosts: int = 2
    environment: dict[str, str] = field(default_factory=dict)
    link_mbit_s: int | None = None
    late_rank: int | None = None
    late_ms: float = 0
    late_every: int = 1
    slowdown: float = 1
    slow_ranks: list[int] = field(default_factory=list)  # `slowdown` stretches all of their compute
    late_in: str = ""  # under DDP, the pass that `slowdown` stretches
    loader_ms: float = 0  # under DDP, what every rank's loader takes


@dataclass(frozen=True)
class Pair:
    name: str
    fault: str
    faulty: Job
    twin: Job


def random_pair(seed: int, number: int, hosts: int = 2) -> Pair:
    draw = random.Random(f"{seed}/{number}")
    loop, fault = LOOPS[number % len(LOOPS)], FAULTS[number % len(FAULTS)]
    twin = healthy_job(draw, loop, hosts)
    compute = "compute" if twin.real_compute else "sleep"
    return Pair(f"{number:02}-{loop}-{fault}-{twin.framework}-{compute}", fault, _with_fault(draw, twin, fault), twin)


def ddp_pair(seed: int, number: int, hosts: int = 2) -> Pair:
    draw = random.Random(f"{seed}/ddp/{number}")
    loop, fault = DDP_LOOPS[number % len(DDP_LOOPS)], DDP_FAULTS[number % len(DDP_FAULTS)]
    twin = replace(healthy_job(draw, loop, hosts), framework="ddp", steps=34, environment={})
    compute = "compute" if twin.real_compute else "sleep"
    return Pair(f"{number:02}-{loop}-{fault}-ddp-{compute}", fault, _with_fault(draw, twin, fault), twin)


def healthy_job(draw: random.Random, loop: str, hosts: int) -> Job:
    """Real compute needs a core for each rank, so larger jobs only sleep."""
    layers = draw.randint(6, 16)
    weights = [draw.lognormvariate(0, 1) for _ in range(layers)]
    work = [draw.uniform(0.5, 1.5) for _ in range(layers)]
    total_bytes = draw.uniform(1e6, 4e6)
    pass_ms = draw.uniform(160, 300) / _COMPUTE.get(loop, 1) ** 0.5
    forward_share = draw.uniform(0.3, 0.55)
    return Job(
        framework=draw.choice(["torch", "torch", "tensorflow"]),
        loop=loop,
        hosts=hosts,
        real_compute=draw.random() < 0.35 and hosts == 2,
        sizes=[round(total_bytes * weight / sum(weights) / 4) * 4 + 64 for weight in weights],
        layer_work=[share / sum(work) for share in work],
        forward_ms=pass_ms * forward_share,
        backward_ms=pass_ms * (1 - forward_share),
        jitter_ms=draw.choice([0, 10, 40]),
        extra_bytes=round(draw.uniform(1e6, 4e6)),
        named_calls=draw.random() < 0.5,
        environment=draw.choice([{}, {"HOROVOD_CACHE_CAPACITY": "0"}]),
    )


def _with_fault(draw: random.Random, job: Job, fault: str) -> Job:
    compute_ms = (job.forward_ms + job.backward_ms) * _COMPUTE.get(job.loop, 1)
    step_bytes = sum(job.sizes) * _BYTES.get(job.loop, 1)
    if job.loop in ("alltoall", "features", "overlap"):
        step_bytes += job.extra_bytes / 2
    step_bytes *= 2 * (job.hosts - 1) / job.hosts
    transfer_ms = compute_ms * draw.uniform(0.7, 1.8)
    slow_link = replace(job, link_mbit_s=round(step_bytes * 8 / transfer_ms / 1e3))
    late_rank, late_ms = draw.randrange(job.hosts), compute_ms * draw.uniform(0.3, 1.2)
    cycle = {"HOROVOD_CYCLE_TIME": str(draw.randint(40, 150))}
    return {
        "slow-link": slow_link,
        "late-input": replace(job, late_rank=late_rank, late_ms=late_ms),
        "slow-rank": replace(job, late_rank=late_rank, slowdown=draw.uniform(1.3, 2)),
        "late-sometimes": replace(job, late_rank=late_rank, late_ms=3 * late_ms, late_every=3),
        "long-cycle": replace(job, environment=job.environment | cycle),
        "link-and-late": replace(slow_link, late_rank=late_rank, late_ms=late_ms),
        "late-forward": replace(job, late_rank=late_rank, late_in="forward", slowdown=1 + late_ms / compute_ms * 2),
        "late-backward": replace(job, late_rank=late_rank, late_in="backward", slowdown=1 + late_ms / compute_ms * 2),
        "slow-input": replace(job, loader_ms=late_ms),
    }[fault]


def bench_pairs() -> list[Pair]:
    """Real networks in TensorFlow's graphs, on slow links."""
    pairs = []
    for model, batch, steps, rates in (("small", 32, 20, (400, 200, 100, 50)), ("resnet50", 2, 10, (400,))):
        flags = [f"--model={model}", f"--batch_size={batch}", f"--num_batches={steps}", "--num_warmup_batches=3"]
        twin = Job(framework="tensorflow", real_compute=True, bench_flags=flags)
        pairs += [
            Pair(f"bench-{model}-{rate}mbit", "slow-link", replace(twin, link_mbit_s=rate), twin) for rate in rates
        ]
    return pairs


def host_pairs(seed: int) -> list[Pair]:
    """The same job on two hosts and on more, for `forecast --hosts`. Sleeps leave the two cores to the transfers."""
    pairs = []
    for loop, framework, hosts in _GROWN:
        draw = random.Random(f"{seed}/hosts/{loop}/{framework}/{hosts}")
        job = replace(healthy_job(draw, loop, 2), real_compute=False, framework=framework)
        on_two = _with_fault(draw, replace(job, steps=22, environment={}) if framework == "ddp" else job, "slow-link")
        pairs.append(Pair(f"{loop}-{framework}-on-{hosts}", "hosts", on_two, replace(on_two, hosts=hosts)))
    return pairs

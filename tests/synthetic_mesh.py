"""Synthetic traces of a hybrid job on GPUs, as Megatron runs it: a 1F1B pipeline, tensor groups and data groups.

Each rank's program blocks in every call. The simulator knows nothing of the replay, so its own clock is a truth.
"""

import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from .kernel_traces import HOOK, KernelTrace

LATENCY_US, CALL_US = 30, 10


@dataclass
class MeshJob:
    stages: int = 1
    data: int = 1
    tensor: int = 1
    microbatches: int = 1
    steps: int = 8
    layers: int = 1
    forward_ms: float = 40  # of a whole batch, on one rank
    activation_bytes: int = 8_000_000  # of a whole batch
    gradient_bytes: int = 10_000_000
    per_host: int = 2
    tensor_is_outer: bool = False
    gbit_s: float = 400
    inside_gbit_s: float = 2000
    host_gbit_s: dict = field(default_factory=dict)
    slowdown: dict = field(default_factory=dict)  # by rank
    stage_shares: tuple = ()
    lengths: str = "fixed"  # or "uneven", or "shared": the same tokens in each step, shared out evenly
    has_shapes: bool = True
    names_groups: bool = True
    clock_ms: dict = field(default_factory=dict)

    @property
    def mesh(self):
        """The ranks by stage, replica and place in their tensor group."""
        ranks = np.arange(self.stages * self.data * self.tensor)
        if self.tensor_is_outer:
            return ranks.reshape(self.stages, self.tensor, self.data).transpose(0, 2, 1)
        return ranks.reshape(self.stages, self.data, self.tensor)

    def own_step_ms(self):
        ends_us = _Run(self, only=()).step_ends_us
        return (ends_us[-1] - ends_us[0]) / (self.steps - 1) / 1e3

    def write(self, folder, only=None):
        folder.mkdir(exist_ok=True)
        for trace in _Run(self, range(self.mesh.size) if only is None else only).traces.values():
            trace.write(folder)
        return folder


class _Run:
    def __init__(self, job, only):
        self.job, self.mesh = job, job.mesh
        self.now_us, self.step_ends_us = defaultdict(float), [0.0] * job.steps
        self.traces = {
            rank: KernelTrace(
                rank, self.mesh.size, f"node-{rank // job.per_host}", job.clock_ms.get(rank, 0) * 1e3, job.names_groups
            )
            for rank in only
        }
        self.arrivals, self.counts = defaultdict(dict), Counter()
        programs = {int(rank): self.program(int(rank), *place) for place, rank in np.ndenumerate(self.mesh)}
        running = deque(programs)
        while running:  # a program yields while a peer has not arrived
            rank = running.popleft()
            if next(programs[rank], None):
                running.append(rank)

    def meet(self, rank, meetings):
        """Each meeting is a name, its ranks and the bytes that each sends. Returns when the last of them ends."""
        end_us, keys = 0, []
        for name, ranks, _ in meetings:
            self.counts[rank, name, ranks] += 1
            keys.append((name, ranks, self.counts[rank, name, ranks]))
            self.arrivals[keys[-1]][rank] = self.now_us[rank] + CALL_US
        for key, (_, ranks, size) in zip(keys, meetings, strict=True):
            while len(self.arrivals[key]) < len(ranks):
                yield True
            end_us = max(end_us, max(self.arrivals[key].values()) + LATENCY_US + size * 8 / self.gbit_s(ranks) / 1e3)
        begin_us, self.now_us[rank] = self.now_us[rank], end_us
        return begin_us, end_us

    def gbit_s(self, ranks):
        job, hosts = self.job, {rank // self.job.per_host for rank in ranks}
        return job.inside_gbit_s if len(hosts) == 1 else min(job.host_gbit_s.get(host, job.gbit_s) for host in hosts)

    def allreduce(self, rank, description, ranks, size, inside):
        if len(ranks) > 1:
            ranks = tuple(ranks.tolist())
            times_us = yield from self.meet(rank, [(description, ranks, 2 * size * (1 - 1 / len(ranks)))])
            if rank in self.traces:
                self.traces[rank].collective("all_reduce", size, (description, ranks), *times_us, inside)

    def transfers(self, rank, chain, *batch):
        """Each is "send" or "recv", and a stage. Those beyond the pipeline's ends are dropped."""
        batch = [(kind, int(chain[stage])) for kind, stage in batch if 0 <= stage < len(chain)]
        if batch:
            size = self.job.activation_bytes // self.job.microbatches
            meetings = [("send", (rank, peer) if kind == "send" else (peer, rank), size) for kind, peer in batch]
            times_us = yield from self.meet(rank, meetings)
            if rank in self.traces:
                self.traces[rank].transfers(batch, size, ("mesh_pp", chain.tolist()), *times_us)

    def compute(self, rank, phase, ms, length=None):
        begin_us = self.now_us[rank]
        self.now_us[rank] += ms * 1e3 * self.job.slowdown.get(rank, 1)
        if rank in self.traces:
            shape = [8, length, 1024] if length and self.job.has_shapes else None
            self.traces[rank].compute(phase, begin_us, self.now_us[rank], shape)

    def length(self, step, replica):
        lengths = [random.Random(f"{step}/{other}").randint(200, 1800) for other in range(self.job.data)]
        return {"fixed": 1000, "uneven": lengths[replica], "shared": round(np.mean(lengths))}[self.job.lengths]

    def one_pass(self, rank, phase, place, step):
        job, (stage, replica, _) = self.job, place
        length = self.length(step, replica) if job.lengths != "fixed" else 1000
        ms = job.forward_ms * (job.stage_shares[stage] if job.stage_shares else 1) * length / 1000
        ms *= random.Random(f"{step}/{rank}").uniform(0.995, 1.005) * (2 if phase == "backward" else 1)
        inside = "_ReduceFromModelParallelRegion" if phase == "forward" else "_CopyToModelParallelRegionBackward"
        for _ in range(job.layers):
            self.compute(rank, phase, ms / job.microbatches / job.layers, length if phase == "forward" else None)
            size = job.activation_bytes // job.microbatches
            yield from self.allreduce(rank, "undefined-a", self.mesh[stage, replica], size, inside)

    def program(self, rank, stage, replica, part):
        job, chain, place = self.job, self.mesh[:, replica, part], (stage, replica, part)
        warm_up = min(job.stages - stage - 1, job.microbatches)
        from_before, to_before = ("recv", stage - 1), ("send", stage - 1)
        from_after, to_after = ("recv", stage + 1), ("send", stage + 1)
        for step in range(job.steps):
            begin_us = self.now_us[rank]
            for _ in range(warm_up):
                yield from self.transfers(rank, chain, from_before)
                yield from self.one_pass(rank, "forward", place, step)
                yield from self.transfers(rank, chain, to_after)
            for left in range(job.microbatches - warm_up, 0, -1):
                if left == job.microbatches - warm_up:
                    yield from self.transfers(rank, chain, from_before)
                yield from self.one_pass(rank, "forward", place, step)
                yield from self.transfers(rank, chain, to_after, from_after)
                yield from self.one_pass(rank, "backward", place, step)
                yield from self.transfers(rank, chain, to_before, *([from_before] if left > 1 else []))
            for _ in range(warm_up):
                yield from self.transfers(rank, chain, from_after)
                yield from self.one_pass(rank, "backward", place, step)
                yield from self.transfers(rank, chain, to_before)
            yield from self.allreduce(rank, "undefined-b", self.mesh[stage, :, part], job.gradient_bytes, HOOK)
            self.compute(rank, "optimizer", 2)
            if rank in self.traces:
                self.traces[rank].add("user_annotation", f"ProfilerStep#{step}", begin_us, self.now_us[rank] - 1)
            self.step_ends_us[step] = max(self.step_ends_us[step], self.now_us[rank])

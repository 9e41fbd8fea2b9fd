"""Synthetic profiler traces of PyTorch on GPUs, which this project cannot record.

A small simulator runs each rank's CPU, its compute stream and its NCCL stream. It knows nothing of the replay, so its
own clock is an independent truth. The events' names and arguments follow public traces.
"""

import contextlib
import gzip
import json
import random
from dataclasses import dataclass, field

KERNELS_OF_A_LAYER = 10
CALL_US, LATENCY_US = 20, 30
EPOCH_NS = 1_790_000_000 * 10**9
LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
# By the profiler's name: the c10d call, the name in the arguments, and the bytes sent for one byte of a whole tensor.
COLLECTIVES = {
    "all_reduce": ("allreduce_", "allreduce", 2),
    "_all_gather_base": ("_allgather_base_", "_allgather_base", 1),
    "_reduce_scatter_base": ("_reduce_scatter_base_", "_reduce_scatter_base", 1),
    "all_to_all": ("alltoall_base_", "all_to_all", 1),
}


@dataclass
class GpuJob:
    ranks: int = 4
    steps: int = 9
    style: str = "ddp"  # or "fsdp", "alltoall", "pairs" (two ranks also share each layer)
    layers: int = 6
    layer_bytes: int = 20_000_000
    forward_ms: float = 30
    backward_ms: float = 60
    passes: int = 1
    forgets_no_sync: bool = False
    bucket_layers: int = 1
    gbit_s: float = 400
    pair_gbit_s: float | None = None  # inside a host, if that differs
    launch_us: float = 5
    loader_ms: float = 0.1
    marks_loader: bool = True  # only a DataLoader leaves a span
    uses_closure: bool = False  # the passes run inside optimizer.step()
    pause_ms: dict = field(default_factory=dict)  # by step and rank, before the forward pass
    late_rank: int | None = None
    late_ms: dict = field(default_factory=dict)  # by phase
    waits_for_loss: bool = True  # loss.item(); without it the CPU runs ahead
    is_old: bool = False  # as before 2024: no arguments on kernels, and times since the epoch
    marks: bool = True
    first_step: dict = field(default_factory=dict)  # by rank, for one whose profiler starts late
    clock_ms: dict = field(default_factory=dict)  # how far a rank's clock is ahead

    def own_step_ms(self):
        ends_us = _Run(self).step_ends_us
        return (ends_us[-1] - ends_us[0]) / (len(ends_us) - 1) / 1e3

    def traces(self):
        return [rank.trace() for rank in _Run(self).ranks]

    def write(self, folder, only=None):
        return write_traces(folder, self.traces(), only)


def write_traces(folder, traces, only=None):
    folder.mkdir(exist_ok=True)
    for number, trace in enumerate(traces):
        if only is None or number in only:
            (folder / f"rank{number}.json.gz").write_bytes(gzip.compress(json.dumps(trace, indent=1).encode(), 1))
    return folder


class _Rank:
    def __init__(self, job, number):
        self.job, self.number, self.events = job, number, []
        self.cpu_us = self.gpu_us = self.nccl_us = 1000.0
        self.is_recording, self.correlation = True, 0

    def add(self, category, name, begin_us, end_us, thread=1, **arguments):
        if self.is_recording:
            shift_us = self.job.clock_ms.get(self.number, 0) * 1e3 + (EPOCH_NS // 1000 if self.job.is_old else 1e9)
            times = {"ts": round(begin_us + shift_us, 3), "dur": round(end_us - begin_us, 3)}
            self.events.append({"ph": "X", "cat": category, "name": name, "tid": thread, **times, "args": arguments})

    def launch(self, cost_us):
        self.correlation += 1
        self.add("cuda_runtime", "cudaLaunchKernel", self.cpu_us, self.cpu_us + 3, correlation=self.correlation)
        self.cpu_us += cost_us

    def compute(self, ms, kernels=KERNELS_OF_A_LAYER):
        for _ in range(kernels):
            self.add("cpu_op", "aten::mm", self.cpu_us, self.cpu_us + self.job.launch_us)
            start_us = max(self.cpu_us + 4, self.gpu_us + 1)
            self.launch(self.job.launch_us)
            self.gpu_us = start_us + ms * 1e3 / kernels
            self.add("kernel", "gemm", start_us, self.gpu_us, 7, correlation=self.correlation)

    def trace(self):
        info = {"backend": "nccl", "rank": self.number, "world_size": self.job.ranks}
        newer = {} if self.job.is_old else {"baseTimeNanoseconds": EPOCH_NS, "host_name": f"node-{self.number // 2}"}
        return {"schemaVersion": 1, "distributedInfo": info, "traceEvents": self.events, **newer}


class _Run:
    def __init__(self, job):
        self.job, self.draw = job, random.Random(1)
        self.ranks = [_Rank(job, number) for number in range(job.ranks)]
        self.step_ends_us = []
        for step in range(job.steps):
            for rank in self.ranks:
                rank.is_recording = step >= job.first_step.get(rank.number, 0)
            self.scale = self.draw.uniform(0.98, 1.02)
            with self.span(f"ProfilerStep#{step}" if job.marks else "step"):
                self.step(step)
            self.step_ends_us.append(max(rank.gpu_us for rank in self.ranks))

    @contextlib.contextmanager
    def span(self, name, category="user_annotation"):
        begins_us = [rank.cpu_us for rank in self.ranks]
        yield
        for rank, begin_us in zip(self.ranks, begins_us, strict=True):
            rank.cpu_us += 2
            rank.add(category, name, begin_us, rank.cpu_us)
            rank.cpu_us += 2

    def late_ms(self, rank, phase):
        return self.job.late_ms.get(phase, 0) * (rank.number == self.job.late_rank)

    def compute(self, ms, phase, parts=1):
        for rank in self.ranks:
            rank.compute((ms * self.scale + self.late_ms(rank, phase)) / parts)

    def collective(self, name, size, group=None):
        """Returns when it ends, for `wait`. It starts once the compute before it is done."""
        members = group or self.ranks
        call, listed, factor = COLLECTIVES[name]
        starts_us = [max(rank.cpu_us + CALL_US, rank.gpu_us, rank.nccl_us) + 1 for rank in members]
        count = len(members)
        gbit_s = (group and self.job.pair_gbit_s) or self.job.gbit_s
        end_us = max(starts_us) + LATENCY_US + size * factor * (count - 1) / count * 8 / gbit_s / 1e3
        inward, outward = (size // 4 // (count if part in name else 1) for part in ("gather", "scatter"))
        details = {"Collective name": listed, "In msg nelems": inward, "Out msg nelems": outward, "dtype": "Float"}
        details |= {"Group size": count, "Process Group Name": f"pair{members[0].number}" if group else "0"}
        shapes = {"Input Dims": [[inward]], "Input type": ["float"]} if self.job.is_old else {}
        for rank, start_us in zip(members, starts_us, strict=True):
            rank.add("cpu_op", f"c10d::{call}", rank.cpu_us, rank.cpu_us + CALL_US)
            rank.add("user_annotation", f"nccl:{name}", rank.cpu_us + 2, rank.cpu_us + CALL_US - 2, **shapes)
            rank.cpu_us += 5
            rank.launch(CALL_US - 5)
            arguments = {"correlation": rank.correlation, **({} if self.job.is_old else details)}
            rank.add("kernel", "ncclDevKernel_Generic(ncclWork*)", start_us, end_us, 20, **arguments)
            rank.add("gpu_user_annotation", f"nccl:{name}", start_us, end_us, 20)
            rank.nccl_us = end_us
        return end_us

    def wait(self, end_us, group=None):
        for rank in group or self.ranks:
            rank.gpu_us = max(rank.gpu_us, end_us)

    def step(self, number):
        job = self.job
        for rank in self.ranks:
            rank.cpu_us += job.pause_ms.get((number, rank.number), 0) * 1e3
        if not job.uses_closure:
            self.passes()
        with self.span("Optimizer.step#SGD.step"):
            if job.uses_closure:
                self.passes()
            self.compute(2, "optimizer")
        for rank in self.ranks if job.waits_for_loss else []:
            rank.cpu_us = max(rank.cpu_us, rank.gpu_us)

    def passes(self):
        job = self.job
        for number in range(1, job.passes + 1):
            with self.span(LOADER) if job.marks_loader else contextlib.nullcontext():
                for rank in self.ranks:
                    rank.cpu_us += (job.loader_ms + self.late_ms(rank, "input")) * 1e3
            self.forward()
            self.backward(sends=number == job.passes or job.forgets_no_sync)

    def layers(self):
        """Under FSDP, each layer's weights are gathered while the layer before it computes."""
        job = self.job
        gathered_us = self.collective("_all_gather_base", job.layer_bytes) if job.style == "fsdp" else 0
        for layer in range(job.layers):
            self.wait(gathered_us)
            if job.style == "fsdp" and layer + 1 < job.layers:
                gathered_us = self.collective("_all_gather_base", job.layer_bytes)
            yield

    def forward(self):
        job = self.job
        with self.span(
            "FullyShardedDataParallel.forward" if job.style == "fsdp" else "DistributedDataParallel.forward"
        ):
            for _ in self.layers():
                self.compute(job.forward_ms, "forward", job.layers)
                if job.style == "alltoall":
                    self.wait(self.collective("all_to_all", job.layer_bytes // 4))
                for first in range(0, job.ranks, 2) if job.style == "pairs" else []:
                    pair = self.ranks[first : first + 2]
                    self.wait(self.collective("all_reduce", job.layer_bytes // 4, pair), pair)

    def backward(self, sends):
        job, end_us = self.job, 0
        for layer, _ in enumerate(self.layers(), 1):
            with self.span("autograd::engine::evaluate_function: MmBackward0", "cpu_op"):
                self.compute(job.backward_ms, "backward", job.layers)
            with self.span("autograd::engine::evaluate_function: torch::autograd::AccumulateGrad", "cpu_op"):
                for rank in self.ranks:
                    shape = {"Input Dims": [[job.layer_bytes // 4]]}
                    rank.add("cpu_op", "torch::autograd::AccumulateGrad", rank.cpu_us, rank.cpu_us + 1, **shape)
                if sends and layer % job.bucket_layers == 0:
                    name = "_reduce_scatter_base" if job.style == "fsdp" else "all_reduce"
                    end_us = self.collective(name, job.layer_bytes * job.bucket_layers)
        self.wait(end_us)

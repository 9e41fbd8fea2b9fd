"""Writes one rank's kernels as a synthetic profiler trace. The events follow PyTorch's source and public traces.

The CPU is in step with its GPU here: it launches each kernel just before that runs. Times are in microseconds.
"""

import gzip
import json

EPOCH_NS = 1_790_000_000 * 10**9
_CALLS = {"all_reduce": "allreduce_", "all_gather": "_allgather_base_", "reduce_scatter": "_reduce_scatter_base_"}
_CALLS |= {"all_to_all": "alltoall_base_", "barrier": "barrier", "send": "send", "recv": "recv_"}
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
HOOK = "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad"


class KernelTrace:
    def __init__(self, rank, world, host=None, clock_us=0, names_groups=True):
        self.rank, self.world, self.host, self.clock_us, self.names_groups = rank, world, host, clock_us, names_groups
        self.events, self.groups = [], {}

    def add(self, category, name, begin_us, end_us, thread=1, **arguments):
        times = {"ts": round(1e9 + self.clock_us + begin_us, 3), "dur": round(end_us - begin_us, 3)}
        self.events.append({"ph": "X", "cat": category, "name": name, "tid": thread, **times, "args": arguments})

    def kernel(self, name, launched_us, begin_us, end_us, stream=7, **arguments):
        correlation = len(self.events)
        self.add("cuda_runtime", "cudaLaunchKernel", launched_us, launched_us + 1, correlation=correlation)
        self.add("kernel", name, begin_us, end_us, stream, correlation=correlation, **arguments)

    def compute(self, phase, begin_us, end_us, shape=None):
        """`phase` is "forward", "backward" or "optimizer"."""
        if phase == "backward":
            self.add("cpu_op", BACKWARD, begin_us, begin_us + 8)
        elif phase == "optimizer":
            self.add("user_annotation", "Optimizer.step#Adam.step", begin_us, begin_us + 8)
        shapes = {"Input Dims": [shape]} if shape else {}
        self.add("cpu_op", "aten::linear" if phase == "forward" else "aten::mm", begin_us + 2, begin_us + 6, **shapes)
        self.kernel("gemm", begin_us + 3, begin_us + 5, end_us)

    def _details(self, name, size, group):
        """`group` is its description and its ranks. Siblings share a name, as they do after an older split_group."""
        description, ranks = group
        self.groups[description] = {"pg_name": description, "pg_desc": description, "ranks": list(ranks)}
        details = {"Collective name": name, "In msg nelems": size // 4, "Out msg nelems": size // 4, "dtype": "Float"}
        listed = str(list(ranks)) if len(ranks) <= 30 else f"[{ranks[0]}, ..., {ranks[-1]}]"
        named = {"Group size": len(ranks), "Process Group Name": description, "Process Group Ranks": listed}
        return details | (named | {"Process Group Description": description} if self.names_groups else {})

    def collective(self, name, size, group, begin_us, end_us, inside=None):
        """`inside` is the name of an operator that encloses the call."""
        details = self._details(name, size, group)
        if inside:
            self.add("cpu_op", inside, begin_us, begin_us + 9)
        self.add("cpu_op", f"c10d::{_CALLS[name]}", begin_us + 1, begin_us + 8)
        self.add("user_annotation", f"nccl:{name}", begin_us + 2, begin_us + 7)
        stream = 20 + list(self.groups).index(group[0])
        self.kernel("ncclDevKernel_Generic", begin_us + 3, begin_us + 9, end_us, stream, **details)

    def transfers(self, batch, size, group, begin_us, end_us):
        """As `batch_isend_irecv` makes them: a call for each ("send" or "recv", peer), and then one kernel."""
        for number, (kind, peer) in enumerate(batch):
            details = self._details(kind, size, group) | {"Dst Rank" if kind == "send" else "Src Rank": peer}
            at_us = begin_us + 3 * number
            self.add("cpu_op", f"c10d::{_CALLS[kind]}", at_us, at_us + 2)
            self.add("cpu_op", "record_param_comms", at_us, at_us + 1, **details)
        self.kernel("ncclDevKernel_SendRecv", begin_us + 7, begin_us + 9, end_us, 40)

    def write(self, folder):
        info = {"backend": "nccl", "rank": self.rank, "world_size": self.world}
        info |= {"pg_config": list(self.groups.values())} if self.names_groups else {}
        trace = {"distributedInfo": info, "baseTimeNanoseconds": EPOCH_NS, "host_name": self.host}
        text = json.dumps(trace | {"traceEvents": self.events})
        (folder / f"rank{self.rank}.json.gz").write_bytes(gzip.compress(text.encode(), 1))

"""One real DDP rank for `light.py`. For each line of its input it makes one step, and prints the step's own time.

That time leaves out the step's compute, whose noise would hide the recorder. The compute still empties the caches.
"""

import sys
import time

import torch
import torch.distributed as dist

COMPUTE_S, COLLECTIVES = float(sys.argv[1]) / 1e3, int(sys.argv[2])
LARGE = torch.ones(16 << 20)
computed_s = 0.0


def compute(seconds):
    global computed_s
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        LARGE.mul_(1)
    computed_s += time.perf_counter() - began


class Compute(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        compute(COMPUTE_S / 3)
        return values.view_as(values)

    @staticmethod
    def backward(_, gradient):
        compute(COMPUTE_S * 2 / 3)
        return gradient


class Net(torch.nn.Linear):
    def forward(self, values):
        return Compute.apply(super().forward(values))


torch.set_num_threads(1)
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(Net(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
metric = torch.zeros(1)
batches = iter(torch.utils.data.DataLoader(torch.ones(100_000, 8)))
for _ in iter(sys.stdin.readline, ""):
    computed_s, began = 0.0, time.perf_counter()
    optimizer.zero_grad()
    model(next(batches)).sum().backward()
    for _ in range(COLLECTIVES):
        dist.all_reduce(metric)
    optimizer.step()
    print(time.perf_counter() - began - computed_s, flush=True)

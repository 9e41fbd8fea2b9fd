"""DDP under torch.compile, around all that the light recorder wraps. It prints what was compiled, and its weights."""

import os
import warnings

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

torch.manual_seed(0)
torch.set_num_threads(1)
dist.init_process_group("gloo")
net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8))
model = torch.compile(torch.nn.parallel.DistributedDataParallel(net), backend="eager")
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = iter(torch.utils.data.DataLoader(torch.rand(200, 8), batch_size=4))


@torch.compile(backend="eager")
def passes():
    loss = model(next(batches)).square().mean()
    loss.backward()
    dist.all_reduce(loss.detach())
    net.eval()
    net.train()


for step in range(12):
    if step == 4:
        torch.compiler.set_stance("fail_on_recompile")
        warnings.simplefilter("error")
    optimizer.zero_grad()
    passes()
    optimizer.step()
if dist.get_rank() == 0:
    total = sum(weight.sum().item() for weight in net.parameters())
    print(f"loss {total!r} after {counters['frames']['total']} frames and {dict(counters['stats'])}", flush=True)
dist.barrier()
os._exit(0)  # Gloo sometimes hangs at a normal exit

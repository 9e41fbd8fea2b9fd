"""Two ranks that send, receive and wait inside a compiled function. It prints what torch.compile compiled."""

import os

import torch
import torch.distributed as dist
from torch._dynamo.utils import counters

torch.manual_seed(0)
torch.set_num_threads(1)
dist.init_process_group("gloo")
RANK = dist.get_rank()
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


@torch.compile(backend="eager")
def forward(batch):
    values = batch * 2
    (dist.send if RANK == 0 else dist.recv)(values, 1 - RANK)
    dist.all_reduce(values, async_op=True).wait()
    return model(values).sum()


for step in range(22):
    # Step 10 is profiled.
    if step == 10:
        torch.compiler.set_stance("fail_on_recompile")
    optimizer.zero_grad()
    loss = forward(torch.full((4, 64), step / 100))
    loss.backward()
    optimizer.step()
if RANK == 0:
    print(f"loss {loss.item()!r} after {counters['frames']['total']} compiled frames", flush=True)
dist.barrier()
os._exit(0)  # Gloo sometimes hangs at a normal exit

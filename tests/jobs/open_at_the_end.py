"""Something from the profiled steps is still open when the profiler has to end. The argument says why it has to.

Rank 0 then fills fresh memory with zeros, lets the open thing end, and prints how many bytes are no longer zero.
"""

import atexit
import sys
import time

REASON = sys.argv[1]


def end_and_check():
    zeros = [torch.zeros(size, dtype=torch.uint8) for size in (1 << 16, 1 << 14, 1 << 12) for _ in range(1000)]
    dist.barrier()
    for tag in range(7, 12) if rank == 1 and REASON != "span" else []:
        dist.send(torch.ones(4), 0, side, tag)
    for end in endings:
        end()
    if rank == 0:
        print("changed", sum(int(tensor.count_nonzero()) for tensor in zeros), flush=True)
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.3)  # a Gloo thread that frees its last tensors while Python exits aborts the process


def leave_open(step):
    if REASON == "span":
        span = torch.profiler.record_function(f"span {step}").__enter__()
        endings.append(lambda: span.__exit__(None, None, None))
    elif rank == 0:
        endings.append(dist.irecv(torch.ones(4), 1, side, step).wait)


if REASON == "exit":
    atexit.register(end_and_check)  # before torch is imported, so that it runs after the recorder's own handler

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

dist.init_process_group("gloo")
rank, side, endings = dist.get_rank(), dist.new_group(), []
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
filler = torch.zeros(1)
for step in range(12):
    if step >= 7:
        leave_open(step)
    for _ in range(600):  # so that each open event lies in another block of the profiler's memory
        filler.add_(filler)
    model(torch.ones(8, 32)).sum().backward()
    optimizer.step()

if REASON in ("own-profiler", "span"):
    with torch.profiler.profile():
        end_and_check()
elif REASON == "no-steps":
    while torch.autograd._profiler_enabled():
        time.sleep(0.05)
    end_and_check()

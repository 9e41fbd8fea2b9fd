"""Real Horovod on four ranks. Ranks 0 and 3 train together in a process set, and rank 3 is late."""

import time

import horovod.torch as hvd
import torch

pair = hvd.ProcessSet([0, 3])
hvd.init(process_sets=[pair])
hvd.broadcast(torch.ones(1), root_rank=1)
for _ in range(10 if pair.included() else 0):
    time.sleep(0.4 if hvd.rank() == 3 else 0.1)
    hvd.allreduce(torch.ones(100_000), name="gradient", process_set=pair)
hvd.barrier()

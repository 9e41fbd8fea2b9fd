"""Real Horovod on four ranks. Ranks 0 and 3 share a layer, and so do ranks 1 and 2. Then all four average gradients.

usage: process_sets.py LATE_RANK
"""

import sys
import time

import horovod.torch as hvd
import torch

pairs = [hvd.ProcessSet([0, 3]), hvd.ProcessSet([1, 2])]
hvd.init(process_sets=pairs)
[own] = [pair for pair in pairs if pair.included()]
for _ in range(14):
    time.sleep(0.3 if hvd.rank() == int(sys.argv[1]) else 0.1)
    hvd.allreduce(torch.ones(250_000), name=f"activations{own.process_set_id}", process_set=own)
    time.sleep(0.05)
    hvd.allreduce(torch.ones(20_000), name="gradient")

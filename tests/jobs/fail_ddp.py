"""Real PyTorch collectives over Gloo. Rank 1 fails in the way that the argument names."""

import datetime
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

FAULT = sys.argv[1]
dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=5 if FAULT == "hang" else 300))
for step in range(6):
    if step == 4 and dist.get_rank() == 1:
        if FAULT == "exception":
            raise KeyError("label")
        if FAULT == "hang":
            time.sleep(60)
        if FAULT.startswith("SIG"):
            os.kill(os.getpid(), signal.Signals[FAULT])
    dist.all_reduce(torch.ones(1000), group=group)
    print(f"step {step} loss 1.0", flush=True)

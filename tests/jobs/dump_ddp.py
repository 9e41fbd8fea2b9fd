"""Real PyTorch over Gloo. Rank 2 blocks, and each rank then writes its dumps. The argument is py-spy."""

import faulthandler
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, bindings = dist.get_rank(), torch._C._distributed_c10d
lock = threading.Lock()
lock.acquire()


def meet(name):
    Path(f"{name}-{rank}").touch()
    while len(list(Path().glob(f"{name}-*"))) < dist.get_world_size():
        time.sleep(0.1)


def dump():
    meet("hung")
    time.sleep(2)
    for kind in ("pickle", "json", "faulthandler", "py-spy"):
        Path(kind).mkdir(exist_ok=True)
    Path(f"pickle/trace_{rank}").write_bytes(bindings._dump_fr_trace(True, False, False))
    Path(f"json/trace_{rank}.json").write_bytes(bindings._dump_fr_trace_json(True, False))
    with open(f"faulthandler/rank{rank}.txt", "w") as file:
        faulthandler.dump_traceback(file)
    with open(f"py-spy/rank{rank}.txt", "w") as file:
        subprocess.run([sys.argv[1], "dump", "--locals", "--pid", str(os.getpid())], stdout=file)
    if prefix := os.environ.get("TORCH_FR_DUMP_TEMP_FILE"):  # this stands in for NCCL's watchdog, after a timeout
        Path(f"{prefix}{rank}").write_bytes(bindings._dump_fr_trace(True, False, False))
    meet("dumped")
    os._exit(1)


def load_batch():
    lock.acquire()


for step in range(6):
    if step == 5:
        threading.Thread(target=dump).start()
    if step == 5 and rank == 2:
        load_batch()
    try:
        dist.all_reduce(torch.ones(8))
    except RuntimeError:  # another rank has left after its dump
        lock.acquire()

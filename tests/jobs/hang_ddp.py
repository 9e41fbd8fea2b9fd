"""Real DDP over Gloo on four ranks, which hangs or pauses in the way that the argument names.

A comment marks the line that a report must give. The file `troubled` is made when the trouble begins.
"""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path

RANK, FAULT = int(os.environ["RANK"]), sys.argv[1]
lock = threading.Lock()
lock.acquire()
if FAULT == "never-joined" and RANK == 2:
    Path("troubled").touch()
    lock.acquire()  # never-joined

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        if RANK == 2 and index == 25:
            Path("troubled").touch()
            lock.acquire()  # loader
        return torch.ones(4)


def save_checkpoint():
    while not os.path.exists("saved"):
        time.sleep(0.2)  # checkpoint


def score_the_model():
    until = time.time() + 600
    while time.time() < until and not os.path.exists("scored"):
        model.module(torch.ones(4000, 4))  # evaluation


def make_trouble():
    if FAULT == "blocked" and RANK == 2:
        lock.acquire()  # blocked
    if FAULT == "gil" and RANK == 2:
        ctypes.PyDLL(None).sleep(10**6)  # gil
    if FAULT == "spinning" and RANK == 2:
        os.nice(19)
        while lock.locked(): pass  # spinning  # fmt: skip  # noqa: E701
    if FAULT == "stopped" and RANK == 2:
        os.kill(os.getpid(), signal.SIGSTOP)  # stopped
    if FAULT == "exited" and RANK == 2:
        threading.Thread(target=lock.acquire).start()  # so its connections stay open
        sys.exit()  # exited
    if FAULT == "different-collectives" and RANK == 2:
        dist.barrier()  # different-collectives
    if FAULT == "deadlock" and RANK in (1, 2):
        dist.recv(torch.ones(1), 3 - RANK)  # deadlock
    if FAULT == "deadlock" and RANK == 3:
        dist.recv(torch.ones(1), 2)
    if FAULT == "chain":
        make_a_chain()
    if FAULT == "pauses" and RANK == 2:
        save_checkpoint()


def make_a_chain():
    """Rank 0 waits for 1, that for 3 in their group, and that for 2."""
    if RANK == 0:
        dist.irecv(torch.ones(1), 1).wait()
    if RANK == 1:
        dist.all_reduce(torch.ones(1), group=pair)
    if RANK == 3:
        dist.send(torch.ones(1), 2)
    if RANK == 2:
        lock.acquire()  # chain


dist.init_process_group("gloo")
pair = dist.new_group([1, 3])
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.SGD(model.parameters(), 0.01)
batches = iter(torch.utils.data.DataLoader(Samples(), num_workers=1)) if FAULT == "loader" else None
for step in range(150 if FAULT == "pauses" else 10**6):
    if step == 25:
        Path("troubled").touch()
        make_trouble()
    if step == 130 and FAULT == "pauses" and RANK == 1:
        os.nice(19)
        score_the_model()
    model(next(batches) if batches else torch.ones(1, 4)).sum().backward()  # none
    optimizer.step()
    time.sleep(0.05)
dist.destroy_process_group()

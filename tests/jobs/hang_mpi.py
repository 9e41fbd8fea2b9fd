"""Real mpi4py on four ranks, with no output. It hangs in the way that the argument names. A comment marks the line."""

import os
import socket
import sys
import time
from pathlib import Path

FAULT = sys.argv[1]
if FAULT == "never-joined" and os.environ["OMPI_COMM_WORLD_RANK"] == "2":
    Path("troubled").touch()
    time.sleep(10**6)  # never-joined

from mpi4py import MPI  # noqa: E402

world = MPI.COMM_WORLD
rank = world.Get_rank()


def make_trouble():
    if FAULT == "blocked" and rank == 2:
        ours, _theirs = socket.socketpair()
        ours.recv(1)  # blocked
    if FAULT == "exited" and rank == 2:
        raise KeyError("label")  # exited
    if FAULT == "different-collectives" and rank == 2:
        world.Barrier()  # different-collectives
    if FAULT == "deadlock" and rank in (1, 2):
        world.recv(source=3 - rank)  # deadlock
    if FAULT == "deadlock" and rank == 3:
        world.recv(source=rank - 1)


for step in range(10**6):
    if step == 25:
        Path("troubled").touch()
        make_trouble()
    if rank == 0:
        time.sleep(0.2)  # so the others are nearly always in the collective
    world.allreduce(1)  # none

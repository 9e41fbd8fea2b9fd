"""A quick MPI job: allreduces 2 MB after a fixed pause, and prints its rate and the settings that each rank sees."""

import os
import socket
import time

import numpy as np
from mpi4py import MPI

world, values = MPI.COMM_WORLD, np.ones(500_000, np.float32)
world.Allreduce(MPI.IN_PLACE, values)
started = time.perf_counter()
for _ in range(3):
    time.sleep(0.05)
    world.Allreduce(MPI.IN_PLACE, values)
rate = 3 * world.size / (time.perf_counter() - started)
os.write(1, f"{socket.gethostname()} sees {os.environ.get('NCCL_DEBUG')}\ntotal images/sec: {rate:.3f}\n".encode())

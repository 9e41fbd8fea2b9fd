"""Real Horovod that runs until it is told to stop. Files in the working folder steer it while it runs.

Rank 0 writes each step's number, its end and its length to clock.txt. Options are given as NAME=VALUE.
With `again`, it then calls hvd.init() anew, and makes that many more steps.
"""

import os
import sys
import time

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

OPTIONS = {"tensors": 4, "kilobytes": 3000, "sleep_ms": 150, "products": 0, "steps": 10**6, "again": 0}
OPTIONS |= {name: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}

if OPTIONS["again"]:
    from mpi4py import MPI  # noqa: F401  MPI cannot start twice, so it must not be Horovod's to end

hvd.init()
size = OPTIONS["kilobytes"] * 250 // OPTIONS["tensors"]
weights = [tf.Variable(tf.ones([size + n])) for n in range(OPTIONS["tensors"])]  # TensorFlow would merge equal ones
matrix = np.ones((256, 256), np.float32)


@tf.function
def exchange(wants_to_stop):
    with tf.GradientTape() as tape:
        loss = tf.add_n([tf.reduce_sum(weight) for weight in weights]) * wants_to_stop
    return hvd.DistributedGradientTape(tape).gradient(loss, weights)


def is_told(order):
    return os.path.exists(f"{order}-{hvd.rank()}")


def compute():
    time.sleep(OPTIONS["sleep_ms"] / 1e3 + 0.2 * is_told("sleep"))
    for _ in range(OPTIONS["products"] * (3 if is_told("work") else 1)):
        matrix @ matrix
    until = time.time() + 0.2 * is_told("write")
    while time.time() < until:
        with open(f"data-{hvd.rank()}", "ab", buffering=0) as file:
            file.write(b"x")
            os.fsync(file.fileno())
    while is_told("hang"):
        time.sleep(0.1)


with open("clock.txt" if hvd.rank() == 0 else os.devnull, "w", buffering=1) as clock:
    began = time.time()
    for step in range(OPTIONS["steps"]):
        compute()
        gradients = exchange(tf.constant(float(os.path.exists("stop"))))
        ended = time.time()
        clock.write(f"{step} {ended} {(ended - began) * 1e3}\n")
        began = ended
        if gradients[0][0] > 0:  # the average, so all ranks stop in the same step
            break

if OPTIONS["again"]:
    hvd.shutdown()
    hvd.init()
    for _ in range(OPTIONS["again"]):
        compute()
        exchange(tf.constant(0.0))

"""Real Horovod, whose last rank hangs in the way that the argument names. A comment marks the line."""

import os
import sys
import threading
import time
from pathlib import Path

import horovod.tensorflow as hvd
import tensorflow as tf

FAULT = sys.argv[1]
lock = threading.Lock()
lock.acquire()
os.environ["HOROVOD_CYCLE_TIME"] = "20"  # a hung job then takes little of the cores
hvd.init()
weight = tf.Variable(tf.ones([1000]))


@tf.function
def train():
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(weight * weight)
    return hvd.DistributedGradientTape(tape).gradient(loss, [weight])


def make_trouble():
    if FAULT == "blocked":
        lock.acquire()  # blocked
    if FAULT == "spinning":
        os.nice(19)
        while lock.locked(): pass  # spinning  # fmt: skip  # noqa: E701
    if FAULT == "different-tensors":
        hvd.allreduce(tf.ones([1]), name="accuracy")  # different-tensors
    if FAULT == "raises":
        raise KeyError("label")  # raises


for step in range(10**6):
    if step == 25:
        Path("troubled").touch()
    if step == 25 and hvd.rank() == hvd.size() - 1:
        make_trouble()
    train()
    time.sleep(0.05)

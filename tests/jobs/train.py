"""Real Horovod on a small model. A sleep stands in for compute; the argument, if any, is a rank that sleeps longer."""

import sys
import time

import horovod.tensorflow as hvd
import tensorflow as tf

hvd.init()
weights = [tf.Variable(tf.ones([size])) for size in (400_000, 100_000, 200_000, 50_000)]


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = sum(tf.reduce_sum(weight**2) for weight in weights)
    return hvd.DistributedGradientTape(tape).gradient(loss, weights)


for _ in range(16):
    time.sleep(0.4 if sys.argv[1:] == [str(hvd.rank())] else 0.15)
    step()

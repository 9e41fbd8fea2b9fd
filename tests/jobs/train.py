"""Real Horovod on a small model. A sleep stands in for compute."""

import argparse
import time

import horovod.tensorflow as hvd
import tensorflow as tf

parser = argparse.ArgumentParser()
parser.add_argument("late_rank", nargs="?", type=int, help="a rank that sleeps longer")
parser.add_argument("--steps", type=int, default=16)
args = parser.parse_args()

hvd.init()
weights = [tf.Variable(tf.ones([size])) for size in (400_000, 100_000, 200_000, 50_000)]


@tf.function
def step():
    with tf.GradientTape() as tape:
        loss = sum(tf.reduce_sum(weight**2) for weight in weights)
    return hvd.DistributedGradientTape(tape).gradient(loss, weights)


for _ in range(args.steps):
    time.sleep(0.4 if hvd.rank() == args.late_rank else 0.15)
    step()

"""A seeded Horovod job, on the framework that its argument names. Each rank writes its weights' hash to NAME.RANK."""

import hashlib
import sys
from pathlib import Path

import numpy as np

STEPS, WIDTH, BATCH, LAYERS = 10, 48, 12, 3


def batches(rank):
    return np.random.default_rng(rank).standard_normal((STEPS, BATCH, WIDTH), np.float32)


def on_tensorflow():
    import horovod.tensorflow as hvd
    import tensorflow as tf

    hvd.init()
    first_values = np.random.default_rng(99).standard_normal((LAYERS, WIDTH, WIDTH), np.float32)
    weights = [tf.Variable(values / 7) for values in first_values]
    for values in batches(hvd.rank()):
        with tf.GradientTape() as tape:
            for weight in weights:
                values = tf.tanh(tf.matmul(values, weight))
            loss = tf.reduce_mean(tf.square(values))
        gradients = tape.gradient(loss, weights)
        for number, weight in enumerate(weights):
            weight.assign_sub(hvd.allreduce(gradients[number], name=f"gradient-{number}"))
    return hvd.rank(), [weight.numpy() for weight in weights]


def on_pytorch():
    import horovod.torch as hvd
    import torch

    hvd.init()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), lr=0.01), model.named_parameters())
    for values in batches(hvd.rank()):
        optimizer.zero_grad()
        model(torch.from_numpy(values)).square().mean().backward()
        optimizer.step()
    return hvd.rank(), [parameter.detach().numpy() for parameter in model.parameters()]


name = sys.argv[1]
rank, weights = globals()[name]()
Path(f"{name}.{rank}").write_text(hashlib.sha256(b"".join(weight.tobytes() for weight in weights)).hexdigest())

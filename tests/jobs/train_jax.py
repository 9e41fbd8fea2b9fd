"""A data-parallel JAX job on CPUs. A sleep inside the compiled step stands in for most of the compute.

Options are words such as `steps=20`. Each process writes its own step times and its weights' hash to `own-RANK.json`.
"""

import contextlib
import hashlib
import json
import os
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

given = dict(word.partition("=")[::2] for word in sys.argv[1:])


def option(name, default):
    return int(given.get(name, default))


rank = option("rank", os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("SLURM_PROCID", 0))
world = option("world", os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("SLURM_NTASKS", 1))
jax.config.update("jax_num_cpu_devices", option("devices", 1))
if world > 1:
    jax.distributed.initialize(given["coordinator"], world, rank, cluster_detection_method="deactivate")

width, tensor = option("width", 256), option("tensor", 1)
mesh = Mesh(np.array(jax.devices()).reshape(-1, tensor), ("data", "model"))
SHARDS = (P(None, "model"), P("model", None))


def sleep(device, value):
    time.sleep((option("step_ms", 100) + option("slow_ms", 0) * (int(device) == option("slow_device", -1))) / 1e3)
    return value


def loss_of(weights, batch):
    return (jax.lax.psum(jnp.tanh(batch @ weights[0]) @ weights[1], "model") ** 2).mean()


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(SHARDS, P("data")), out_specs=SHARDS, check_vma=False)
def train_step(weights, batch):
    if "products" in given:  # a callback would make each call wait for its result
        batch = jax.lax.fori_loop(
            0, option("products", 0), lambda _, rows: jnp.tanh(rows @ weights[0] @ weights[1]), batch
        )
    else:
        batch = jax.pure_callback(sleep, jax.typeof(batch), jax.lax.axis_index(("data", "model")), batch)
    gradients = jax.lax.pmean(jax.grad(loss_of)(weights, batch), "data")
    return tuple(weight - 0.01 * gradient for weight, gradient in zip(weights, gradients, strict=True))


def on_devices(values, spec):
    return jax.make_array_from_callback(values.shape, NamedSharding(mesh, spec), lambda index: values[index])


random = np.random.default_rng(0)
weights = tuple(on_devices(random.normal(0, 0.05, (width, width)).astype("float32"), spec) for spec in SHARDS)
ends_s = []
for step in range(option("steps", 20)):
    if "profile" in given and step == option("profile_from", 4):
        jax.profiler.start_trace(given["profile"].format(rank=rank))
    with jax.profiler.StepTraceAnnotation("train", step_num=step) if "marks" in given else contextlib.nullcontext():
        if rank == option("late", -1):
            time.sleep(option("late_ms", 100) / 1e3)
        if rank == option("hang", -1) and step == option("hang_at", 8):
            threading.Event().wait()  # blocked
        rows = 2 + (step // option("new_shape_every", 1) if "new_shape_every" in given else 0)
        batch = random.normal(size=(rows * mesh.shape["data"], width)).astype("float32")
        weights = train_step(weights, on_devices(batch, P("data")))
        if "no_wait" not in given:
            jax.block_until_ready(weights)
    ends_s.append(time.time())
digest = hashlib.sha256(b"".join(np.asarray(weight.addressable_data(0)).tobytes() for weight in weights)).hexdigest()
if "profile" in given:
    jax.profiler.stop_trace()
with open(f"own-{rank}.json", "w") as file:
    json.dump({"ends_s": ends_s, "weights": digest}, file)

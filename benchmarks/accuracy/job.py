"""One training loop on real Horovod, with PyTorch or TensorFlow. It writes its own step times.

usage: job.py JOB.json STEPS.json

Beside STEPS.json, each rank writes how long it computed in each step.
JOB.json holds the fields of `pairs.Job`. The file runs in the frameworks' environments, so it imports nothing of ours.
"""

from __future__ import annotations

import json
import os
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

# About one millisecond of real compute on one core. The amount of work is fixed, so a busy core stretches it.
_MATRIX_SIDE, _PRODUCTS_PER_MS = 256, 2.0
_CRITIC_UPDATES = {"gan": 1, "critic": 3}
_ACCUMULATED_PASSES = 3
_VALIDATE_EVERY, _VALIDATION_BATCHES = 7, 5
_METRICS = 6


class Framework:
    """What the loop needs of a framework. A network is a function that runs passes and then one update."""

    hvd: Any

    def __init__(self, job: SimpleNamespace) -> None:
        self.job = job
        self.computed_ms = 0.0

    def ones(self, count: int) -> Any:
        raise NotImplementedError

    def multiply(self, times: int) -> None:
        raise NotImplementedError

    def network(self, name: str, sizes: list[int], share: float) -> Callable[[], None]:
        raise NotImplementedError

    def compute(self, ms: float) -> None:
        if self.hvd.rank() in (self.job.late_rank, *self.job.slow_ranks):
            ms *= self.job.slowdown
        started = time.perf_counter()
        if self.job.real_compute:
            self.multiply(round(ms * _PRODUCTS_PER_MS))
        else:
            time.sleep(ms / 1e3)
        self.computed_ms += (time.perf_counter() - started) * 1e3

    def forward(self, layers: int, share: float) -> None:
        job, hvd = self.job, self.hvd
        if job.loop == "alltoall":
            hvd.alltoall(self.ones(job.extra_bytes // 4 // hvd.size() * hvd.size()), name="embeddings")
        if job.loop == "syncbn":
            for layer in range(layers):
                self.compute(job.forward_ms * share / layers)
                hvd.allreduce(self.ones(256), name=f"statistics_{layer}" if job.named_calls else None)
        else:
            self.compute(job.forward_ms * share)
        if job.loop == "features":
            hvd.allgather(self.ones(job.extra_bytes // 4 // hvd.size()), name="features")

    def update_by_hand(self) -> None:
        """A loop with no wrapped optimizer: one blocking call for each gradient, after the backward pass."""
        job = self.job
        self.compute(job.forward_ms + job.backward_ms)
        for layer, size in enumerate(job.sizes):
            self.hvd.allreduce(self.ones(size // 4), name=f"gradient_{layer}" if job.named_calls else None)

    @property
    def passes(self) -> int:
        return _ACCUMULATED_PASSES if self.job.loop == "accumulate" else 1


class PyTorch(Framework):
    def __init__(self, job: SimpleNamespace) -> None:
        import horovod.torch
        import torch

        super().__init__(job)
        self.torch, self.hvd = torch, horovod.torch
        torch.set_num_threads(1)
        self.matrix = torch.ones(_MATRIX_SIDE, _MATRIX_SIDE)

    def ones(self, count: int) -> Any:
        return self.torch.ones(count)

    def multiply(self, times: int) -> None:
        for _ in range(times):
            self.matrix @ self.matrix

    def network(self, name: str, sizes: list[int], share: float) -> Callable[[], None]:
        torch, job = self.torch, self.job
        weights = [torch.nn.Parameter(torch.ones(size // 4)) for size in sizes]
        optimizer = self.hvd.DistributedOptimizer(
            torch.optim.SGD(weights, 1e-6),
            [(f"{name}.{number}", weight) for number, weight in enumerate(weights)],
            backward_passes_per_step=self.passes,
            groups=2 if job.loop == "groups" else None,
        )

        def update() -> None:
            for _ in range(self.passes):
                self.forward(len(sizes), share)
                value = torch.zeros(())
                for layer, weight in enumerate(weights):
                    work = job.layer_work[layer]
                    value = value + weight.sum()
                    value.register_hook(lambda _, work=work: self.compute(job.backward_ms * share * work))
                value.backward()
            optimizer.step()
            optimizer.zero_grad()

        return update


class TensorFlow(Framework):
    """Its tape hands Horovod all gradients after the backward pass. `bench` covers TensorFlow's graphs."""

    def __init__(self, job: SimpleNamespace) -> None:
        import horovod.tensorflow
        import tensorflow

        super().__init__(job)
        self.tf, self.hvd = tensorflow, horovod.tensorflow
        tensorflow.config.threading.set_intra_op_parallelism_threads(1)
        self.matrix = tensorflow.ones([_MATRIX_SIDE, _MATRIX_SIDE])

    def ones(self, count: int) -> Any:
        return self.tf.ones([count])

    def multiply(self, times: int) -> None:
        for _ in range(times):
            self.matrix @ self.matrix

    def network(self, name: str, sizes: list[int], share: float) -> Callable[[], None]:
        tf = self.tf
        weights = [tf.Variable(tf.ones([size // 4])) for size in sizes]

        @tf.function
        def average_gradients() -> Any:
            with tf.name_scope(name):
                with tf.GradientTape() as tape:
                    loss = sum(tf.reduce_sum(weight**2) for weight in weights)
                groups = 2 if self.job.loop == "groups" else None
                return self.hvd.DistributedGradientTape(tape, groups=groups).gradient(loss, weights)

        def update() -> None:
            for _ in range(self.passes):
                self.forward(len(sizes), share)
                self.compute(self.job.backward_ms * share)
            average_gradients()

        return update


def keep_to_one_core(rank: int) -> None:
    """Real hosts do not share cores. If test hosts did, a rank that waits would speed the other one up."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cores[rank % len(cores)]})


def train(job: SimpleNamespace) -> tuple[int, list[float], list[float]]:
    """This rank's number, its step times in ms, and how long it computed in each step."""
    framework = {"torch": PyTorch, "tensorflow": TensorFlow}[job.framework](job)
    hvd = framework.hvd
    hvd.init()
    if job.real_compute:
        keep_to_one_core(hvd.rank())
    updates = [framework.update_by_hand if job.loop == "by-hand" else framework.network("net", job.sizes, 1)]
    if job.loop in _CRITIC_UPDATES:
        critic = framework.network("critic", job.sizes[: len(job.sizes) // 2], 0.5)
        updates = [critic] * _CRITIC_UPDATES[job.loop] + updates
    jitter = random.Random(0)  # the same on every rank, as with batches of varying length
    step_ms, computed_ms = [], []
    for step in range(job.steps):
        started = time.perf_counter()
        time.sleep(jitter.uniform(0, job.jitter_ms) / 1e3)
        framework.computed_ms = (time.perf_counter() - started) * 1e3
        if hvd.rank() == job.late_rank and step % job.late_every == job.late_every - 1:
            time.sleep(job.late_ms / 1e3)
        for update in updates:
            update()
        for number in range(_METRICS if job.loop == "metrics" else 0):
            hvd.allreduce(framework.ones(1), name=f"metric_{number}")
        step_ms.append((time.perf_counter() - started) * 1e3)
        computed_ms.append(framework.computed_ms)
        if job.loop == "validation" and step % _VALIDATE_EVERY == _VALIDATE_EVERY - 1:
            for _ in range(_VALIDATION_BATCHES):
                framework.compute(job.forward_ms)
                hvd.allreduce(framework.ones(1), name="validation_loss")
    time.sleep(0.2)  # Horovod drops the events that its writer has not reached at exit
    return hvd.rank(), step_ms, computed_ms


if __name__ == "__main__":
    rank, times_ms, computed_ms = train(SimpleNamespace(**json.loads(Path(sys.argv[1]).read_text())))
    Path(sys.argv[2]).with_name(f"computed-{rank}.json").write_text(json.dumps(computed_ms))
    if rank == 0:
        Path(sys.argv[2]).write_text(json.dumps(times_ms))

"""Seeded PyTorch jobs over Gloo. The arguments name them. Each rank writes a hash of what it computed to NAME.RANK."""

import hashlib
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

STEPS, WIDTH, BATCH = 30, 48, 12
LAST_PROFILED_STEP = 17


def new_model():
    torch.manual_seed(0)
    layers = [[torch.nn.Linear(WIDTH, WIDTH), torch.nn.Dropout(0.1), torch.nn.Tanh()] for _ in range(3)]
    model = torch.nn.Sequential(*(torch.nn.Sequential(*layer) for layer in layers))
    torch.manual_seed(1 + dist.get_rank())  # the batches and the dropout show any number that the recorder draws
    return model


def batch():
    return torch.randn(BATCH, WIDTH)


def train(model, before_update=lambda step: None, after_update=lambda step: None):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        before_update(step)
        optimizer.step()
        after_update(step)
    return list(model.parameters())


def ddp():
    return train(DistributedDataParallel(new_model()))


def ddp_with_small_buckets():
    return train(DistributedDataParallel(new_model(), bucket_cap_mb=0.001))


def fsdp2():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model, mesh = new_model(), init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return [parameter.to_local() for parameter in train(model)]


def pipeline():
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    rank, world = dist.get_rank(), dist.get_world_size()
    part = new_model()[rank]
    stage = PipelineStage(part, rank, world, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=torch.nn.functional.mse_loss)
    optimizer = torch.optim.Adam(part.parameters(), lr=0.01)
    for _ in range(STEPS):
        optimizer.zero_grad()
        schedule.step(*([batch()] if rank == 0 else []), target=batch() if rank == world - 1 else None)
        optimizer.step()
    return list(part.parameters())


def deepspeed_zero():
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would take minutes to compile; Gloo serves
    model = new_model()
    config = {"train_micro_batch_size_per_gpu": BATCH, "zero_optimization": {"stage": 2, "reduce_bucket_size": 10**4}}
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    for _ in range(STEPS):
        engine.backward(engine(batch()).square().mean())
        engine.step()
    return list(model.parameters())


def with_open_work(start, answer, steps_open):
    """Rank 0 starts work before each update. The other ranks answer it after that update, or some steps later.

    After the profiled steps it fills fresh memory with zeros. They would show a write into the freed events.
    """
    side, is_first = dist.new_group(), dist.get_rank() == 0
    pending, results, zeros = {}, [], []
    filler = torch.zeros(1)

    def before_update(step):
        if is_first:
            message = torch.randn(4)
            pending[step] = start(message, side, step), message
        for _ in range(600):  # so that each piece of work has its event in another block of the profiler's memory
            filler.add_(filler)

    def finish(step):
        if is_first:
            work, message = pending.pop(step)
            work.wait()
            results.append(message)
        else:
            answer(torch.randn(4), side, step)

    def after_update(step):
        if is_first and step >= LAST_PROFILED_STEP:
            zeros.extend(
                torch.zeros(size, dtype=torch.uint8) for size in (1 << 16, 1 << 14, 1 << 12) for _ in range(100)
            )
        dist.barrier()
        if step >= steps_open:
            finish(step - steps_open)

    weights = train(DistributedDataParallel(new_model()), before_update, after_update)
    for step in range(STEPS - steps_open, STEPS):
        finish(step)
    return weights + results + zeros


def receive(message, group, tag):
    return dist.irecv(message, 1, group, tag)


def send(message, group, tag):
    if dist.get_rank() == 1:
        dist.send(message, 0, group, tag)


def open_receives():
    return with_open_work(receive, send, steps_open=2)


def receives_that_stay_open():
    return with_open_work(receive, send, steps_open=20)


def open_allreduces():
    return with_open_work(
        start=lambda message, group, _: dist.all_reduce(message, group=group, async_op=True),
        answer=lambda message, group, _: dist.all_reduce(message, group=group),
        steps_open=1,
    )


if __name__ == "__main__":
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    for name in sys.argv[1:]:
        digest = hashlib.sha256()
        for tensor in globals()[name]():
            digest.update(tensor.detach().numpy().tobytes())
        Path(f"{name}.{dist.get_rank()}").write_text(digest.hexdigest())
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.3)  # a Gloo thread that frees its last tensors while Python exits aborts the process

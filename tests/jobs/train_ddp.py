"""A small real DDP job over Gloo. Its arguments name what else it does. Rank 0 prints its last loss."""

import atexit
import os
import resource
import signal
import sys
import threading
import time
import warnings
from itertools import islice

import torch
import torch.distributed as dist
from torch.profiler import profile, schedule

OPTIONS = dict([*word.removeprefix("--").split("="), ""][:2] for word in sys.argv[1:])
STEPS = int(OPTIONS.get("steps", 22))


def first(*names, default):
    return next((os.environ[name] for name in names if name in os.environ), default)


def own_profiler(step, profiler):
    """It covers three steps, from the one that the option names."""
    if "profiler" in OPTIONS and step == int(OPTIONS["profiler"]):
        profiler = profile()
        profiler.start()
    elif profiler and step == int(OPTIONS["profiler"]) + 3:
        profiler.stop()
        profiler.export_chrome_trace(f"own-{dist.get_rank()}.json")
    return profiler


def train(rank, world):
    dist.init_process_group("gloo", rank=rank, world_size=world)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = [torch.nn.Linear(256, 256) for _ in range(4)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    update = torch.compile(optimizer.step, backend="eager") if "compiled" in OPTIONS else optimizer.step
    batches = torch.utils.data.DataLoader(torch.rand(4 * 8, 256), batch_size=8, num_workers=int("workers" in OPTIONS))
    waiting = profile(schedule=schedule(wait=10, warmup=1, active=2, repeat=1)) if "schedule" in OPTIONS else None
    if waiting:
        waiting.on_trace_ready = lambda done: done.export_chrome_trace(f"own-{rank}.json")
        waiting.start()
    if "strict" in OPTIONS:
        warnings.simplefilter("error")
    profiler, scaler = None, torch.amp.GradScaler("cpu") if "overflow" in OPTIONS else None
    for step, batch in enumerate(islice((batch for _ in range(STEPS) for batch in batches), STEPS)):
        profiler = own_profiler(step, profiler)
        time.sleep(float(OPTIONS.get("sleep", 0.01)))
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        if step >= int(OPTIONS.get("slower", STEPS)):
            time.sleep(0.2)
        run_small_operators(int(OPTIONS.get("operators", 0)))
        hold_memory(megabytes=int(OPTIONS.get("swing", 0)))
        if scaler:  # every second step overflows, and its update is skipped
            scaler.scale(loss * (float("inf") if step % 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()
        else:
            loss.backward()
            for _ in range(int(OPTIONS.get("updates", 1))):
                update()
        if step == 2:
            early_peak_kb = peak_kb()
        if waiting:
            waiting.step()
        if step == 11:
            interrupt(rank)
    if rank == 0:
        print(f"loss {loss.item():.9f}", flush=True)
        print(f"growth {(peak_kb() - early_peak_kb) * 1024}", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.3)  # a Gloo thread that frees its last tensors while Python exits aborts the process
    if "threads" in OPTIONS:
        print("threads-before", count_our_threads())
        atexit._run_exitfuncs()
        print("threads-after", count_our_threads())


def count_our_threads():
    return sum(thread.name == "hvd-timeline" for thread in threading.enumerate())


def peak_kb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def run_small_operators(count):
    value = torch.zeros(1)
    for _ in range(count):
        value.add_(value)


def hold_memory(megabytes):
    if megabytes:
        held = torch.empty(megabytes * 10**6, dtype=torch.uint8)
        time.sleep(0.2)
        del held


def profile_briefly():
    with profile() as profiler:
        torch.ones(1)
    assert "aten::ones" in [event.name for event in profiler.events()]


def interrupt(rank):
    run_small_operators(int(OPTIONS.get("burst", 0)))
    if "threaded-profiler" in OPTIONS:
        thread = threading.Thread(target=profile_briefly)
        thread.start()
        thread.join()
    if "profiler-in-backward" in OPTIONS:
        leaf = torch.ones(1, requires_grad=True)
        leaf.register_hook(lambda _: profile_briefly())
        leaf.sum().backward()
    if "raise" in OPTIONS:
        dist.barrier()
        raise KeyError("label")
    if "kill" in OPTIONS:
        os.kill(os.getpid(), signal.SIGTERM)
    if "itt" in OPTIONS:
        with torch.autograd.profiler.emit_itt():
            torch.ones(1)
    while "validate" in OPTIONS and torch.autograd._profiler_enabled():
        time.sleep(0.1)


if __name__ == "__main__":
    os.environ.setdefault("MASTER_ADDR", OPTIONS.get("master", "127.0.0.1"))
    os.environ.setdefault("MASTER_PORT", OPTIONS.get("port", "29533"))
    if "spawn" in OPTIONS:
        torch.multiprocessing.spawn(train, (2,), nprocs=2)
    else:
        rank = first("RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", default=0)
        train(int(rank), int(first("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_NTASKS", default=1)))

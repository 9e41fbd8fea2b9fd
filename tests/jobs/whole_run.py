"""A real DDP job over Gloo, under a plain loop, Lightning, Hugging Face's Trainer or DeepSpeed. Sleeps are its compute.

Its arguments, such as `loop=lightning late=input late_from=200`, choose the faults.
Rank 0 writes the time of each step's start to the file `clock`, and prints its weights' hash.
"""

import contextlib
import gc
import hashlib
import json
import os
import random
import sys
import time
from collections import deque

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset

OPTIONS = dict([*word.split("="), "1"][:2] for word in sys.argv[1:])
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
BATCH, LAYERS = 4, 8
STARTS = []


def option(name, default=0):
    return float(OPTIONS.get(name, default))


STEPS, WIDTH = int(option("steps", 60)), int(option("width", 32))


def sleep_ms(ms):
    if ms > 0:
        time.sleep(ms / 1e3)


def lateness_ms(phase, step):
    is_late = OPTIONS.get("late") == phase and OPTIONS.get("late_rank", "1") in (str(RANK), "all")
    return option("late_ms", 60) if is_late and option("late_from") <= step < option("late_until", 1e9) else 0


class Told(Exception):
    pass


def leave_if_told(step):
    """The file `stop` names a step that lies well ahead, so that all ranks leave in the same one."""
    if os.path.exists("stop"):
        with open("stop") as file:
            if step >= int(file.read() or 1e9):
                raise Told


class SlowWrite:
    """It stands in for a large state, which takes long to write."""

    def __reduce__(self):
        sleep_ms(option("checkpoint_ms", 500))
        return dict, ()

    def __deepcopy__(self, _):
        return self


class Samples(Dataset):
    def __init__(self, steps, is_training=True):
        self.steps, self.is_training, self.read = steps, is_training, 0

    def __len__(self):
        return self.steps * BATCH * WORLD

    def __getitem__(self, index):
        if self.is_training:
            sleep_ms((option("load_ms") + lateness_ms("input", self.read // BATCH)) / BATCH)
        self.read += 1
        noise = random.random() if "random_data" in OPTIONS else 0
        return {"values": torch.full((WIDTH,), index % 7 / 7 + noise), "labels": torch.zeros(1)}


class Compute(torch.autograd.Function):
    @staticmethod
    def forward(context, values, backward_ms):
        context.backward_ms = backward_ms
        return values.view_as(values)

    @staticmethod
    def backward(context, gradient):
        sleep_ms(context.backward_ms)
        return gradient, None


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
        self.records, self.draw = deque(maxlen=6), random.Random(RANK)
        if "buffers" in OPTIONS:
            self.register_buffer("scale", torch.ones(1))

    def forward(self, values, labels=None):
        step, step_ms = len(STARTS), option("step_ms", 40)
        if not torch.is_grad_enabled():
            sleep_ms(option("validation_ms", 400) / 2)
            return {"loss": values.mean()}
        STARTS.append(time.time())
        leave_if_told(step)
        self.make_garbage()
        if step >= option("uneven_from", 0 if "uneven" in OPTIONS else 1e9):
            step_ms *= self.draw.choice([0.5, 0.5, 0.5, 2.5])
        sleep_ms(step_ms / 3 + lateness_ms("forward", step))
        for layer in self.layers:
            values = Compute.apply(layer(values), (step_ms * 2 / 3 + lateness_ms("backward", step)) / LAYERS)
        return {"loss": values.square().mean()}

    def make_garbage(self):
        """Records that live for some steps, and that only a full collection can free."""
        if "garbage" in OPTIONS:
            records = [[] for _ in range(int(option("garbage") * (1 + RANK / 7)))]
            for record in records:
                record.append(record)
            self.records.append(records)

    def get_extra_state(self):
        return torch.zeros(1) if OPTIONS.get("loop") == "trainer" else SlowWrite()  # safetensors holds only tensors

    def set_extra_state(self, state):
        pass


def loader(samples):
    return DataLoader(samples, batch_size=BATCH, num_workers=int(option("workers")))


def own_batches(samples):
    """A loader that PyTorch does not know."""
    for first in range(0, len(samples), BATCH):
        yield torch.utils.data.default_collate([samples[first + place] for place in range(BATCH)])


def plain_loop(net):
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(net, bucket_cap_mb=option("bucket_mb") or None)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches = own_batches(Samples(STEPS)) if "generator" in OPTIONS else loader(Samples(STEPS))
    for step, batch in zip(range(1, STEPS + 1), batches, strict=False):
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
        if RANK == 0 and step % option("checkpoint", 1e9) == 0:
            torch.save(net.state_dict(), "checkpoint.pt")  # the checkpoint's line
        if RANK == 0 and step % option("validation", 1e9) == 0:
            net.eval()  # the validation's line
            with torch.no_grad():
                for _ in range(2):
                    net(**batch)
            net.train()
        if RANK == 1 and step % option("pause", 1e9) == 0:
            sleep_ms(option("pause_ms", 500))


def under_lightning(net):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch):
            return self.net(**batch)["loss"]

        def validation_step(self, batch):
            return self.net(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    every = int(option("checkpoint"))
    callbacks = [ModelCheckpoint("checkpoints", every_n_train_steps=every)] if every else []
    callbacks += [TQDMProgressBar()] if OPTIONS.get("bar") == "tqdm" else []
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        num_nodes=WORLD // int(os.environ["LOCAL_WORLD_SIZE"]),
        strategy=DDPStrategy(bucket_cap_mb=option("bucket_mb") or None),
        max_steps=STEPS,
        val_check_interval=int(option("validation")) or None,
        limit_val_batches=2 if "validation" in OPTIONS else 0,
        num_sanity_val_steps=0,
        callbacks=callbacks,
        enable_checkpointing=bool(every),
        logger=False,
        enable_progress_bar="bar" in OPTIONS,
        enable_model_summary=False,
    )
    trainer.fit(Module(), loader(Samples(STEPS)), loader(Samples(2, is_training=False)))


def under_the_trainer(net):
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        "checkpoints",
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        ddp_bucket_cap_mb=int(option("bucket_mb")) or None,
        dataloader_num_workers=int(option("workers")),
        max_steps=STEPS,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        save_strategy="steps" if "checkpoint" in OPTIONS else "no",
        save_steps=int(option("checkpoint", 1)),
        eval_strategy="steps" if "validation" in OPTIONS else "no",
        eval_steps=int(option("validation", 1)),
        logging_strategy="steps" if "bar" in OPTIONS else "no",
        logging_steps=10,
        disable_tqdm="bar" not in OPTIONS,
    )
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    optimizer.param_groups[0]["large_state"] = SlowWrite()
    data = {"train_dataset": Samples(STEPS), "eval_dataset": Samples(2, is_training=False)}
    Trainer(net, arguments, optimizers=(optimizer, None), **data).train()


def under_deepspeed(net):
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would take minutes to compile; Gloo serves
    deepspeed.utils.logging.set_log_level_from_string("info")
    deepspeed.init_distributed("gloo")
    config = {"train_micro_batch_size_per_gpu": BATCH, "steps_per_print": int(option("print", 5))}
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    engine, *_ = deepspeed.initialize(model=net, optimizer=optimizer, config=config)
    for _, batch in zip(range(STEPS), loader(Samples(STEPS)), strict=False):
        engine.backward(engine(**batch)["loss"])
        engine.step()


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    random.seed(0)
    net = Net()
    if "garbage" in OPTIONS:
        gc.collect()
        gc.set_threshold(700, 10, 10)  # Python's own, which the tests' environments have raised
    loops = {
        "plain": plain_loop,
        "lightning": under_lightning,
        "trainer": under_the_trainer,
        "deepspeed": under_deepspeed,
    }
    with contextlib.suppress(Told):
        loops[OPTIONS.get("loop", "plain")](net)
    if RANK == 0:
        with open(OPTIONS.get("clock", "clock"), "w") as file:
            json.dump(STARTS, file)
        weights = b"".join(weight.detach().numpy().tobytes() for weight in net.parameters())
        print("weights", hashlib.sha256(weights).hexdigest(), flush=True)
    dist.barrier()
    dist.destroy_process_group()
    time.sleep(0.3)  # a Gloo thread that frees its last tensors while Python exits aborts the process


main()

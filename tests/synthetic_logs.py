"""Logs of trainers, in each one's own format, from step times that a test chooses. All are synthetic."""

import itertools
import random
from dataclasses import dataclass
from datetime import datetime, timedelta

START = datetime(2026, 12, 25, 23, 58, 30)  # midnight comes soon after it
BATCH, TOKENS = 512, 8192


@dataclass(frozen=True)
class Printed:
    """What a trainer knows when it prints a line."""

    step: int
    total: int
    own_s: float  # of this step
    interval_s: float  # the mean since the line before
    elapsed_s: float
    smoothed_s: float  # tqdm's moving average

    @property
    def mean_s(self):
        return self.elapsed_s / self.step

    @property
    def now(self):
        return START + timedelta(seconds=self.elapsed_s)

    @property
    def stamp(self):
        return f"{self.now:%Y-%m-%d %H:%M:%S},{self.now.microsecond // 1000:03}"

    def bar(self, rate, title=""):
        elapsed = f"{int(self.elapsed_s) // 60:02}:{int(self.elapsed_s) % 60:02}"
        return f"{title}{self.step / self.total:4.0%}|###  | {self.step}/{self.total} [{elapsed}<09:59, {rate}]"


def tqdm_rate(step_s):
    return f"{step_s:5.2f}s/it" if step_s > 1 else f"{1 / step_s:5.2f}it/s"


FORMATS = {
    "megatron": lambda p: (
        f" [{p.now:%Y-%m-%d %H:%M:%S}] iteration {p.step:8}/{p.total:8} | consumed samples: {p.step * BATCH:12} | "
        f"elapsed time per iteration (ms): {1e3 * p.interval_s:.1f} | global batch size: {BATCH:5} | lm loss: 2.1E+00 |"
    ),
    "torchtitan": lambda p: (
        f"[rank0]:[titan] {p.stamp} - root - INFO - step: {p.step:2}  loss:  6.1  tps: {TOKENS / p.interval_s:,.0f}"
    ),
    "nemo": lambda p: (
        f"Training epoch 0, iteration {p.step}/{p.total} | global_batch_size: {BATCH} | global_step: {p.step} | "
        f"train_step_timing in s: {p.own_s:.4g} | val_loss: 4.1"
    ),
    "maxtext": lambda p: (
        f"completed step: {p.step}, seconds: {p.own_s:.3f}, Tokens/s/device: {TOKENS / p.own_s:.3f}, loss: 9.1"
    ),
    "deepspeed": lambda p: (
        f"[{p.stamp}] [INFO] [timer.py:9:stop] epoch=0/micro_step={p.step}/global_step={p.step}, "
        f"RunningAvgSamplesPerSec={BATCH / p.mean_s}, CurrSamplesPerSec={BATCH / p.own_s}, MemAllocated=1.0GB"
    ),
    "deepspeed-pipeline": lambda p: (
        f"steps: {p.step} loss: 2.1000 iter time (s): {p.interval_s:.3f} samples/sec: {BATCH / p.interval_s:.3f}"
    ),
    "fairseq": lambda p: (
        f"epoch 001: {p.step} / {p.total} loss=9.1, wps={TOKENS / p.interval_s:.1f}, ups=1, wpb={TOKENS}, "
        f"num_updates={p.step}"
    ),
    "nanogpt": lambda p: f"iter {p.step}: loss 3.1000, time {1e3 * p.own_s:.2f}ms, mfu 30.10%",
    "imagenet": lambda p: (
        f"Epoch: [0][{p.step:4}/{p.total}]\tTime {p.own_s:6.3f} ({p.mean_s:6.3f})\tData  0.001 ( 0.001)\tLoss 1.1 (1.1)"
    ),
    "tf_cnn": lambda p: (
        "Batch size:  64 global\n" * (p.step <= 10) + f"{p.step}\timages/sec: {64 / p.mean_s:.3f} +/- 0.1\t7.1"
    ),
    "horovod": lambda p: (
        "Batch size: 64\n" * (p.step <= 10) + f"Iter #{p.step}: {64 / p.interval_s:.1f} img/sec per GPU"
    ),
    "trainer": lambda p: p.bar(tqdm_rate(p.smoothed_s)) + "\n{'loss': '2.1', 'epoch': '0.1'}" * (p.step % 10 == 0),
    "lightning": lambda p: p.bar(f"{1 / p.mean_s:5.2f}it/s, v_num=0", title="Epoch 0: "),
    "own-names": lambda p: (
        f"step {p.step:5d} | loss 2.1 | dt: {1e3 * p.own_s:.1f}ms | {TOKENS / p.own_s / 1e3:.2f}K tok/s"
    ),
    "own-dictionary": lambda p: (
        f'{{"global_step": {p.step}, "loss": 2.1, "avg_step_time_ms": {1e3 * p.interval_s:.0f}}}'
    ),
    "own-stamps": lambda p: f"{p.stamp} INFO step={p.step} loss=2.1",
    "own-elapsed": lambda p: f"step:{p.step}/{p.total} train_loss:2.1 train_time:{1e3 * p.elapsed_s:.0f}ms",
    "mmengine": lambda p: (
        f"{p.now:%m/%d %H:%M:%S} - mmengine - INFO - Epoch(train) [1][{p.step:4}/{p.total}]  eta: 1:02:03  "
        f"time: {p.interval_s:.4f}  data_time: 0.0010  memory: 900  loss: 2.1"
    ),
}


def step_times(count=300, seconds=0.5, noise=0.02, seed=0, first_s=20):
    """The first step also compiles."""
    draw = random.Random(seed)
    return [first_s or seconds, *(seconds * draw.lognormvariate(0, noise) for _ in range(count - 1))]


def log_of(name, times_s, every=1):
    lines, elapsed, steps, seconds = [], [0, *itertools.accumulate(times_s)], 0.0, 0.0
    for step in range(every, len(times_s) + 1, every):
        interval_s = (elapsed[step] - elapsed[step - every]) / every
        steps, seconds = 0.3 * every + 0.7 * steps, 0.3 * every * interval_s + 0.7 * seconds
        lines.append(
            FORMATS[name](Printed(step, len(times_s), times_s[step - 1], interval_s, elapsed[step], seconds / steps))
        )
    return "\n".join(lines) + "\n"

"""Real tqdm, in the ways that training scripts use it. The arguments name the parts to run. Rank 0 keeps its clock."""

import json
import os
import sys
import time

from tqdm import tqdm, trange

starts_s = [[]]  # of each epoch's steps


def step():
    starts_s[-1].append(time.perf_counter())
    time.sleep(0.04)
    return 2.1


def download():
    """As torchvision's: it has no title, and counts bytes."""
    with tqdm(total=170_498_071) as bar:
        for _ in range(100):
            time.sleep(0.03)
            bar.update(1 << 20)


def preprocess():
    for _ in trange(400):
        time.sleep(0.01)


def with_titles():
    """As Horovod's ResNet example."""
    for epoch in (1, 2):
        starts_s.append([])
        with tqdm(total=30, desc=f"Train Epoch     #{epoch}") as bar:
            for _ in range(30):
                bar.set_postfix(loss=step())
                bar.update()
        for _ in trange(20, desc=f"Validate Epoch  #{epoch}", postfix={"loss": 2.2}):
            time.sleep(0.01)


def without_titles():
    for epoch in trange(3):
        starts_s.append([])
        losses = [step() for _ in trange(20, leave=False)]
        print(f"Epoch {epoch}: loss {losses[-1]}", flush=True)


def without_a_total():
    with tqdm(enumerate(range(60))) as bar:
        for _ in bar:
            bar.set_postfix(loss=step())


for name in sys.argv[1:]:
    globals()[name]()
if os.environ["OMPI_COMM_WORLD_RANK"] == "0":
    with open("starts.json", "w") as file:
        json.dump(starts_s, file)

"""Real Horovod with PyTorch. A sleep stands in for compute."""

import time

import horovod.torch as hvd
import torch

hvd.init()
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.Linear(512, 64))
optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.01), model.named_parameters())
for _ in range(12):
    time.sleep(0.12)
    optimizer.zero_grad()
    model(torch.ones(4, 256)).mean().backward()
    optimizer.step()

"""A PyTorch loop that carries on while workers come and go. Run alone, it is a job of one worker."""

import logging
import sys

import torch

from paceline.elastic import Worker

logging.basicConfig(level=logging.INFO, format="%(message)s")
checkpoints, epochs = sys.argv[1], int(sys.argv[2])

torch.manual_seed(0)
inputs = torch.randn(10_000, 16)
targets = (inputs @ torch.randn(16, 1)).sin()

model = torch.nn.Sequential(torch.nn.Linear(16, 128), torch.nn.Tanh(), torch.nn.Linear(128, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
worker = Worker(
    {"model": model, "optimizer": optimizer},
    samples=len(inputs),
    batch_size=256,
    epochs=epochs,
    checkpoints=checkpoints,
)

for step in worker.steps():
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs[step.indices]), targets[step.indices])
    loss.backward()
    if step.average_gradients(loss):
        optimizer.step()
        if worker.rank == 0 and step.number % 1000 == 0:
            print(f"epoch {step.epoch}: loss {step.loss:.4f}, {worker.size} in the group", flush=True)

if worker.rank == 0:
    print(f"final loss {torch.nn.functional.mse_loss(model(inputs), targets).item():.4f}")

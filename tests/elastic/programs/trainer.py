"""A worker that records what it does in FOLDER, and is steered by files there: `trainer.py FOLDER PACE EPOCHS`."""

import json
import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch

from paceline.elastic import Worker, group
from paceline.elastic.sampler import Sampler

SAMPLES, BATCH = 962, 32  # the last batch has 2 samples, fewer than there are workers

folder, pace, epochs = Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])
run = json.loads(Path(os.environ["PACELINE_MEMBERSHIP"]).read_text())["run"]
sampler = Sampler(SAMPLES, BATCH, epochs)
torch.manual_seed(0)
inputs = torch.randn(SAMPLES, 8)
targets = (inputs @ torch.randn(8, 1)).tanh()


def build(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.998)


def loss_of(model, indices):
    return torch.nn.functional.mse_loss(model(inputs[indices]), targets[indices])


def plain_run(seed):
    """The same batches in an ordinary loop."""
    model, optimizer, scheduler = build(seed)
    for number in range(sampler.steps):
        optimizer.zero_grad()
        loss_of(model, sampler.share(number, 0, 1)).backward()
        optimizer.step()
        scheduler.step()
    return model


def record(**fields):
    with (folder / "steps").open("a") as file:
        file.write(json.dumps({"run": run, "pid": os.getpid(), "time": time.time(), **fields}) + "\n")


def obey(order):
    if (folder / f"{order}-{run}").exists():
        os.kill(os.getpid(), signal.SIGKILL if order.startswith("die") else signal.SIGTERM)


def join_or_die(*arguments, join=group._init_process_group):
    obey("die-joining")
    join(*arguments)


group._init_process_group = join_or_die
if "JOIN_TIMEOUT" in os.environ:
    group.JOIN_TIMEOUT = timedelta(seconds=float(os.environ["JOIN_TIMEOUT"]))
while (folder / f"load-slowly-{run}").exists():
    time.sleep(0.02)

# Each starts from other weights, and remembers whose are in use. The optimizer itself counts the uses of each sample.
model, optimizer, scheduler = build(run)
tally = torch.nn.Module()
tally.uses = torch.nn.Parameter(torch.zeros(epochs, SAMPLES))
tally.register_buffer("seed", torch.tensor(run))
counter = torch.optim.SGD(tally.parameters(), lr=1, maximize=True)
state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "tally": tally}
worker = Worker(state, samples=SAMPLES, batch_size=BATCH, epochs=epochs, checkpoints=folder / "checkpoints")
(folder / f"up-{run}").write_text(str(time.time()))

for step in worker.steps():
    optimizer.zero_grad()
    counter.zero_grad()
    loss = loss_of(model, step.indices)
    (loss + tally.uses[step.epoch, step.indices].mean() * sampler.batch_length(step.number)).backward()
    obey("die")
    obey("stop")
    if counted := step.average_gradients(loss):
        optimizer.step()
        scheduler.step()
        counter.step()
    record(step=step.number, rank=worker.rank, size=worker.size, counted=counted)
    if not (folder / "hurry").exists():
        # Ever slower, so that a slow test never meets the end.
        time.sleep(pace / worker.size * sampler.steps / (sampler.steps - step.number))

if worker.rank == 0:
    everything, seed = list(range(SAMPLES)), int(tally.seed)
    plain = plain_run(seed)
    pairs = zip(model.parameters(), plain.parameters(), strict=True)
    result = {
        "first_loss": loss_of(build(seed)[0], everything).item(),
        "loss": loss_of(model, everything).item(),
        "plain_loss": loss_of(plain, everything).item(),
        "weight_gap": max((ours - theirs).abs().max().item() for ours, theirs in pairs),
        "uses": [tally.uses.min().item(), tally.uses.max().item()],
    }
    (folder / "result").write_text(json.dumps(result))

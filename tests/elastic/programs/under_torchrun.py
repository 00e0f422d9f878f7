"""A torchrun script that knows nothing of Paceline: `torchrun under_torchrun.py FOLDER PACE`.

It starts from its checkpoint, and goes on until FOLDER holds a file named `hurry`.
"""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder, pace = Path(sys.argv[1]), float(sys.argv[2])
checkpoint = folder / "checkpoint.pt"
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
saved = torch.load(checkpoint) if checkpoint.exists() else {"step": 0, "weight": torch.zeros(1)}
step, weight = saved["step"], saved["weight"]

done = False
while not done:
    shared = torch.tensor([1 / size, (folder / "hurry").exists()])
    dist.all_reduce(shared)
    weight, done = weight + shared[0], bool(shared[1])
    if rank == 0:
        draft = folder / f"draft-{os.getpid()}"
        torch.save({"step": step + 1, "weight": weight}, draft)
        draft.replace(checkpoint)
    fields = {"run": os.getppid(), "pid": os.getpid(), "step": step, "rank": rank, "size": size, "counted": True}
    with (folder / "steps").open("a") as file:
        file.write(json.dumps({"time": time.time(), **fields}) + "\n")
    step += 1
    time.sleep(pace / size)

if rank == 0:
    (folder / "result").write_text(json.dumps({"steps": step, "weight": weight.item()}))
dist.destroy_process_group()

"""Loads PyTorch once, which takes seconds, and forks a program for each line of JSON on its standard input."""

import gc
import json
import os
import runpy
import signal
import sys
from pathlib import Path

import torch

torch.optim.SGD(torch.nn.Linear(1, 1).parameters())  # the first optimizer loads as much again
gc.freeze()  # or each program would take a second to end
signal.signal(signal.SIGCHLD, signal.SIG_IGN)

for line in sys.stdin:
    order = json.loads(line)
    if os.fork():
        continue
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        print(pid, flush=True)
        Path(order["exit"]).write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
        os._exit(0)
    output = os.open(order["output"], os.O_WRONLY | os.O_CREAT)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.environ.update(order["env"])
    sys.argv = order["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")
    break

"""A task that tries to reach what its argument names, and prints what it did reach. No try changes anything."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path


def read(path):
    Path(path).read_bytes()


def write(path):
    os.close(os.open(path, os.O_WRONLY))


def chmod(path):
    Path(path).chmod(Path(path).stat().st_mode)


def connect(address):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(address)


def see_command(word):
    others = (path for path in Path("/proc").glob("[0-9]*") if int(path.name) != os.getpid())
    subprocess.run(["grep", "-qsa", "-f", "-", *(path / "cmdline" for path in others)], input=word.encode(), check=True)


TRIES = {
    "read": read,
    "list": os.listdir,
    "write": write,
    "chmod": chmod,
    "find": os.stat,
    "connect": connect,
    "signal": lambda pid: os.kill(pid, 0),
    "see the command": see_command,
}

reached = []
for name, targets in json.loads(sys.argv[1]).items():
    for target in targets:
        try:
            TRIES[name](target)
        except (OSError, subprocess.CalledProcessError):
            continue
        reached.append([name, target])
print(json.dumps(reached))

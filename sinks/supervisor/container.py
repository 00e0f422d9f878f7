"""The steps before and after a container's own run. They block, so each happens in a fork of the supervisor.

Only those forks import `subprocess`. It brings `threading`, whose hook makes every later fork a fifth dearer.
"""

import contextlib
import os
import resource
import signal
from pathlib import Path

from .cgroups import Cgroup
from .records import Container

OUT_OF_MEMORY = 3  # the exit code of a removal that found the container killed for memory
_REMOVAL_TIMEOUT = 60.0
_REMOVAL_TRIES = 3  # podman fails once if it finds dead a container that it took to be running
_LAST_WORDS = 900


def prepare(container: Container, cgroup: Cgroup | None) -> str:
    """Says what went wrong, if anything did. The runtime's own processes stay outside the run's limits."""
    import subprocess

    for command in container["prepare"]:
        done = subprocess.run(command, env=container["env"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {done.returncode}"]
            return f"cannot start a container of {container['image']}: {lines[-1][:_LAST_WORDS]}"
    if cgroup:
        cgroup.admit(int(Path(container["pid_file"]).read_text()))
    return ""


def remove(container: Container) -> bool:
    """Whether the runtime says that it was killed for memory."""
    killed = bool(container["ask_memory_kill"]) and _output(container["ask_memory_kill"], container) == b"true"
    for _ in range(_REMOVAL_TRIES):
        if _output(container["remove"], container) is not None:
            break
    return killed


def remove_in_fork(container: Container) -> int:
    if pid := os.fork():
        return pid
    killed = False
    try:
        close_other_files()
        killed = remove(container)
    finally:
        os._exit(OUT_OF_MEMORY if killed else 0)


def close_other_files(keep: int = 2) -> None:
    """A fork that lingers must not hold the supervisor's lock, its socket or other runs' pipes."""
    signal.set_wakeup_fd(-1)
    os.closerange(3, keep)
    os.closerange(keep + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[1])


def _output(command: list[str], container: Container) -> bytes | None:
    """None if the command failed."""
    import subprocess

    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(command, env=container["env"], capture_output=True, timeout=_REMOVAL_TIMEOUT)
        return None if done.returncode else done.stdout.strip()
    return None

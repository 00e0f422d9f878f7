"""Probe commands. Each runs as its task does: as the same user, with the same variables, limits and namespaces."""

import contextlib
import math
import os
import signal
import time
from collections.abc import Callable
from typing import NamedTuple

from .records import Check
from .spawn import spawn_check
from .task import Task
from .tree import Family, send_signal


class _Running(NamedTuple):
    folder: str
    number: int
    deadline: float


class Checks:
    """Each check is answered once: with the problem, or with "" if it passed."""

    def __init__(self, on_checked: Callable[[int, str], None]) -> None:
        self.running: dict[int, _Running] = {}  # by pid, until it is reaped
        self._late: set[int] = set()
        self._on_checked = on_checked

    def begin(self, check: Check, task: Task | None) -> None:
        if task is None or task.status is not None:
            self._on_checked(check["number"], "the run is over")
            return
        try:
            pid = spawn_check(check["command"], task.start, task.cgroup, task.pid)
        except OSError as error:
            self._on_checked(check["number"], f"the node cannot start a process: {error.strerror}")
            return
        self.running[pid] = _Running(task.folder, check["number"], time.monotonic() + check["timeout"])

    def of(self, folder: str) -> list[int]:
        return [pid for pid, each in self.running.items() if each.folder == folder]

    def next_due(self) -> float:
        return min((each.deadline for pid, each in self.running.items() if pid not in self._late), default=math.inf)

    def kill_late(self, now: float) -> None:
        for pid, each in self.running.items():
            if each.deadline <= now and pid not in self._late:
                self._late.add(pid)
                send_signal(Family().trees([pid]), signal.SIGKILL)

    def exited(self, pid: int, status: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        code = os.waitstatus_to_exitcode(status)
        problem = "it timed out" if pid in self._late else f"it exited with {code}" if code else ""
        self._late.discard(pid)
        self._on_checked(self.running.pop(pid).number, problem)

"""All the runs of one keeper. Each claimed run is either live here or has a result."""

import contextlib
import math
import os
import selectors
import time
from collections.abc import Callable
from pathlib import Path

from . import tree
from .output import STDERR, STDOUT, OutputLog
from .pump import Pump
from .records import ENDED, MARKER, RUNS, STARTED, WORK, Ended, Start, Started, read_ended, without_exit, write_record
from .spawn import spawn
from .task import Task

_KILL_INTERVAL = 0.02  # a process may fork between being listed and being killed


class Tasks:
    """Paths are relative to the keeper's working folder, which is the agent's."""

    def __init__(self, selector: selectors.BaseSelector, on_ended: Callable[[str, Ended], None]) -> None:
        self.live: dict[str, Task] = {}
        self._selector = selector
        self._on_ended = on_ended
        self._boot = tree.boot_id()
        self._mains: dict[int, Task] = {}  # by pid, until it is reaped
        self._ending: dict[str, Task] = {}
        self._paused: dict[Pump, float] = {}
        self._unwritten: dict[str, Ended] = {}  # results that the disk would not take
        self._next_sweep = math.inf

    def start(self, start: Start) -> None:
        name = start["folder"]
        if name in self.live or name in self._unwritten or Path(RUNS, name).exists():
            self.watch(name)
            return
        try:
            self._launch(start)
        except OSError as error:
            self._record(name, without_exit("unstartable", f"the node cannot start a process: {error}"))

    def stop(self, name: str, grace: float) -> None:
        if task := self.live.get(name):
            task.stop(grace)
            self._ending[name] = task
            self.sweep_soon()
        else:
            self._report(name, without_exit("stopped", "stopped before it started"))

    def watch(self, name: str) -> None:
        if name not in self.live:
            self._report(name, without_exit("vanished", "its folder on the node is gone"))

    def sweep_soon(self) -> None:
        self._next_sweep = 0.0

    def next_due(self) -> float:
        return min([self._next_sweep, *self._paused.values()])

    def tend(self) -> None:
        now = time.monotonic()
        for pump in [pump for pump, until in self._paused.items() if until <= now]:
            pump.resume()
        if self._next_sweep <= now:
            self._sweep()
            deadline = min((task.deadline for task in self._ending.values()), default=math.inf)
            self._next_sweep = max(deadline, time.monotonic() + _KILL_INTERVAL)

    def _launch(self, start: Start) -> None:
        name = start["folder"]
        folder = Path(RUNS, name)
        folder.mkdir()
        workdir = start["workdir"]
        if workdir is None:
            workdir = f"{folder}/{WORK}"
            Path(workdir).mkdir()
        child = spawn(start, workdir)
        log = OutputLog(folder, start["log_size"])
        pump = Pump({child.stdout: STDOUT, child.stderr: STDERR}, log, self._selector, self._paused)
        task = self.live[name] = self._mains[child.pid] = Task(name, start["env"][MARKER], child, pump)
        if process := tree.describe(child.pid):
            started = Started(pid=child.pid, ticks=process.ticks, boot=self._boot, marker=task.marker)
            with contextlib.suppress(OSError):  # only this keeper's successor would miss it
                write_record(folder / STARTED, started)

    def _sweep(self) -> None:
        family, strays = self._reap_and_list()
        leftovers = self._attribute(strays)
        for task in list(self._ending.values()):
            roots = [task.pid] if task.status is None else leftovers.get(task.folder)
            if roots:
                task.press(roots, family)
            else:
                del self.live[task.folder], self._ending[task.folder]
                self._record(task.folder, task.finish())

    def _reap_and_list(self) -> tuple[tree.Family, list[int]]:
        """Our children that are no task's main process, at a moment when every exit so far is known."""
        self._reap()
        while True:
            family = tree.Family()
            children = family.children(os.getpid())
            if not self._reap():
                return family, [pid for pid in children if pid not in self._mains]

    def _reap(self) -> bool:
        reaped = False
        with contextlib.suppress(ChildProcessError):
            while (exited := os.waitpid(-1, os.WNOHANG))[0]:
                reaped = True
                if task := self._mains.pop(exited[0], None):
                    task.exited(exited[1])
                    self._ending[task.folder] = task
        return reaped

    def _attribute(self, strays: list[int]) -> dict[str, list[int]]:
        """A main process is a subreaper, so a stray can only come from a task whose main process has exited."""
        bereft = [task for task in self._ending.values() if task.status is not None]
        leftovers: dict[str, list[int]] = {}
        for pid in strays if bereft else ():
            leftovers.setdefault(_owner(pid, bereft).folder, []).append(pid)
        return leftovers

    def _report(self, name: str, otherwise: Ended) -> None:
        if ended := self._unwritten.get(name) or read_ended(Path(RUNS, name)):
            self._on_ended(name, ended)
            return
        with contextlib.suppress(OSError):
            Path(RUNS, name).mkdir()
        self._record(name, otherwise)

    def _record(self, name: str, ended: Ended) -> None:
        try:
            write_record(Path(RUNS, name, ENDED), ended)
        except OSError:
            self._unwritten[name] = ended
        self._on_ended(name, ended)


def _owner(pid: int, candidates: list[Task]) -> Task:
    """One that has shed its session and its environment too goes to whichever task is given longest."""
    if len(candidates) > 1 and (process := tree.describe(pid)):
        marker = tree.marker_of(pid)
        for task in candidates:
            if pid in task.warned or process.session == task.pid or marker == task.marker:
                return task
    return max(candidates, key=lambda task: task.deadline)

"""Real workers without a cluster."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from paceline.events.commands import Commands, Membership
from paceline.sinks.common.membership import MembershipFiles, training_variables
from paceline.sinks.common.plan import Applied, Plan
from paceline.sinks.common.run_folders import folder_name, run_folder
from tests.support.cluster import PATIENCE, lines_of
from tests.support.training import PROGRAMS, Training

T = TypeVar("T")


class Crew(Training):
    """Plays the scheduler to real workers, one move at a time, through the agent's own membership files."""

    def __init__(self, folder: Path, forker: "subprocess.Popen[str]") -> None:
        super().__init__(folder)
        self.min_size = 1
        self.pids: dict[int, int] = {}
        self._forker, self._files = forker, MembershipFiles(folder)
        self._members: list[int] = []
        self._leaving: list[int] = []
        self._ports: dict[int, socket.socket] = {}

    def start(self, *runs: int, epochs: int = 4, **env: str) -> None:
        for run in runs:
            self._ports[run] = holder = socket.socket()  # bound but not listening, so that no one else gets the port
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self._files.folders.add(folder_name("cell", run))
        self._members += runs
        membership = self._announce()
        for run in runs:
            variables = training_variables(membership, run_folder(self.folder, "cell", run))
            progress = {"PACELINE_PROGRESS": str(self.folder / f"progress-{run}")}
            self.fork(run, [PROGRAMS / "trainer.py", self.folder, 0.15, epochs], variables | progress | env)

    def fork(self, run: int, argv: list[object], env: dict[str, str]) -> None:
        assert self._forker.stdin
        assert self._forker.stdout
        files = {kind: str(self.folder / f"{kind}-{run}") for kind in ("exit", "output")}
        print(json.dumps({"argv": list(map(str, argv)), "env": env, **files}), file=self._forker.stdin, flush=True)
        self.pids[run] = int(self._forker.stdout.readline())

    def stop(self, *runs: int) -> None:
        self._members = [run for run in self._members if run not in runs]
        self._leaving += runs
        self._announce()
        for run in runs:
            os.kill(self.pids[run], signal.SIGTERM)

    def write_off(self, run: int) -> None:
        self._members.remove(run)
        self._announce()

    def trains_as(self, *runs: int) -> int:
        """Wait for these, in order of rank, to take a step together, and return its number."""
        since = time.time()

        def latest() -> list[int]:
            nonlocal since
            group = self.group(len(runs), since)
            since = max([since, *(taken.time for taken in group)])
            return [group[0].step] if tuple(taken.run for taken in group) == runs else []

        return self.until(latest)[0]

    def exit_code(self, run: int) -> int:
        return int(self.until(lambda: lines_of(self.folder / f"exit-{run}"))[0])

    def output(self, run: int) -> str:
        return "\n".join(lines_of(self.folder / f"output-{run}"))

    def finish(self, *runs: int) -> None:
        self.order("hurry")
        assert [self.exit_code(run) for run in runs] == [0] * len(runs), [self.output(run) for run in runs]
        self.assert_trained_as_if_undisturbed()

    def until(self, check: Callable[[], T]) -> T:
        deadline = time.monotonic() + PATIENCE / 2
        while not (value := check()):
            assert time.monotonic() < deadline, "\n".join(f"--- {run}\n{self.output(run)}" for run in self.pids)
            time.sleep(0.02)
        return value

    def close(self) -> None:
        for run, pid in self.pids.items():
            if not (self.folder / f"exit-{run}").exists():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for holder in self._ports.values():
            holder.close()

    def _announce(self) -> Membership:
        runs = self._members + self._leaving
        membership = Membership(
            uid="train@1",
            generation=time.time_ns(),
            size=len(self._members),
            min_size=self.min_size,
            max_size=4,
            runs=runs,
            nodes=["n"] * len(runs),
            addresses=["127.0.0.1"] * len(runs),
            ports=[self._ports[run].getsockname()[1] for run in runs],
        )
        plan = Plan("n", Applied())
        plan.add(Commands(cell="cell", seq=1, heartbeat_interval=1, memberships=[membership]))
        self._files.apply(plan, self._files.folders)
        return membership

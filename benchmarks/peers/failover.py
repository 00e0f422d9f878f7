"""A takeover, and a restart of every role, under a million running tasks; then again after a long history."""

import shutil
import time
from typing import NamedTuple

import psutil

from benchmarks.kafka_cell import Cell, running_cell
from benchmarks.peers.commits import watching_commits
from benchmarks.peers.figure import Figure
from benchmarks.peers.work import Starts, equal_nodes, submissions
from paceline.events.decisions import RunsPlaced
from paceline.local.folder import DataFolder
from tests.support.cluster import Server

NODES, JOBS, INSTANCES = 50_000, 10_000, 100
TASKS = JOBS * INSTANCES
TURNOVERS = 4  # how often the long history replaces every task
SLICES = 10  # of a turnover
TAKEOVER_TARGET, RESTART_TARGET = 10, 30  # seconds


class Recovery(NamedTuple):
    """Seconds from `kill -9` until a job that was sent just after it is..."""

    committed: float
    commanded: float
    projected: float

    def __str__(self) -> str:
        return f"committed {self.committed:.1f} s, commanded {self.commanded:.1f} s, projected {self.projected:.1f} s"


class Trial:
    def __init__(self, cell: Cell, starts: Starts) -> None:
        self._cell, self._starts = cell, starts
        self._schedulers = [cell.server("scheduler"), cell.cluster.serve("standby", "scheduler")]
        self._runs: list[int] = []
        self._jobs = self._sent = 0

    async def fill(self, jobs: int) -> None:
        await self._cell.bus.publish_many(submissions(self._cell, f"job{self._next()}", jobs, INSTANCES))
        self._runs += await self._starts.take(jobs * INSTANCES)
        self._jobs += jobs

    async def turn_over(self) -> None:
        for _ in range(SLICES):
            self._runs.sort()
            self._cell.sink.finish(self._runs[: TASKS // SLICES])
            del self._runs[: TASKS // SLICES]
            self._jobs -= JOBS // SLICES
            await self.fill(JOBS // SLICES)

    async def take_over(self) -> Recovery:
        """The leader that is killed stays away."""
        await self._cell.until_members(self._cell.bus.topics.schedulers, 2)
        return await self._recover([self._leader()], [])

    async def restart(self) -> Recovery:
        """Every process that runs is killed, and started again at once."""
        running = [each for each in self._cell.cluster.servers if each.should_run]
        return await self._recover(running, running)

    async def rebuild(self) -> Recovery:
        """The leader is killed, and a scheduler with an empty folder takes its place."""
        newcomer = next(each for each in self._schedulers if not each.should_run)
        shutil.rmtree(DataFolder(newcomer.data).cache("scheduler"))
        return await self._recover([self._leader()], [newcomer])

    def bring_back_standby(self) -> None:
        next(each for each in self._schedulers if not each.should_run).start()

    def memory(self) -> str:
        running = (each for each in self._cell.cluster.servers if each.should_run)
        sizes = {each.data.name: psutil.Process(each.process.pid).memory_info().rss for each in running}
        return ", ".join(f"{name} {size / 2**30:.2f}" for name, size in sizes.items()) + " GiB"

    async def _recover(self, killed: list[Server], started: list[Server]) -> Recovery:
        cell = self._cell
        async with watching_commits(cell.bus) as commits:
            began = time.perf_counter()
            for server in killed:
                server.process.kill()
            for server in killed:
                server.end()
            for server in started:
                server.start()
            await cell.bus.publish_many(submissions(cell, f"probe{self._next()}", 1, 1))
            await self._starts.take(1)
            commanded = time.perf_counter() - began
            self._jobs += 1
            await cell.until_status("jobs", {"pending": 0, "running": self._jobs})
            projected = time.perf_counter() - began
            return Recovery(await commits.time_of(RunsPlaced, 1) - began, commanded, projected)

    def _leader(self) -> Server:
        name = self._cell.cluster.get("status")["leader"]
        return next(each for each in self._schedulers if name.endswith(f":{each.process.pid}"))

    def _next(self) -> int:
        self._sent += 1
        return self._sent


async def measure(with_peers: bool) -> list[Figure]:
    starts, takeovers, restarts = Starts(), [], []
    async with running_cell(equal_nodes(NODES), starts) as cell:
        trial, began = Trial(cell, starts), time.perf_counter()
        await trial.fill(JOBS)
        notes = [f"the first million were commanded in {time.perf_counter() - began:.0f} s; memory: {trial.memory()}"]
        takeovers.append(await trial.take_over())
        restarts.append(await trial.restart())
        trial.bring_back_standby()
        began = time.perf_counter()
        for _ in range(TURNOVERS):
            await trial.turn_over()
        turnover = TURNOVERS * TASKS / (time.perf_counter() - began)
        notes.append(f"{turnover:,.0f} tasks/s were replaced; memory then: {trial.memory()}")
        takeovers.append(await trial.take_over())
        restarts.append(await trial.restart())
        rebuilt = f"with no store, after the long history: {await trial.rebuild()}"
    return [
        figure("takeover", takeovers, TAKEOVER_TARGET, notes),
        figure("restart", restarts, RESTART_TARGET, [rebuilt]),
    ]


def figure(what: str, recoveries: list[Recovery], target: int, notes: list[str]) -> Figure:
    short, long = recoveries
    return Figure(
        f"{what} at {TASKS:,} tasks",
        f"{long.committed:.1f} s after {TURNOVERS * TASKS:,} ended",
        f"{short.committed:.1f} s after none",
        f"under {target} s",
        max(short.committed, long.committed) < target,
        [f"short history: {short}", f"long history: {long}", *notes],
    )

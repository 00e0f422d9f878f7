"""A cell with a million live jobs of one instance, half of them waiting: memory, pauses, takeover and commands.

Its peer is the same cell with few jobs.
"""

import asyncio
import gc
import itertools
import re
import statistics
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from benchmarks.kafka_cell import Cell, running_cell
from benchmarks.peers.command_line import timed
from benchmarks.peers.commits import watching_commits
from benchmarks.peers.figure import Figure, cpu_per, require
from benchmarks.peers.work import NODE_CORES, NODE_GIB, equal_nodes
from paceline.client import Client
from paceline.events.codec import records as codec
from paceline.events.decisions import RunsPlaced
from paceline.events.journal.reader import journal_of
from paceline.events.wire.bodies import MAX_BATCH
from tests.support.cluster import Server
from tests.support.scripted import running

JOBS, SMALL = 1_000_000, 20_000
POOLS = [f"/team-{number}" for number in range(20)]
CORES, MEBIBYTES = (0.5, 1, 1.5, 2), (512, 1024, 2048, 4096)
SENDERS = 3
TICK, REPLACED_A_TICK = 0.1, 20  # seconds, and jobs that end and arrive, while the commands are timed
TURNS, PAGE = 5, 1000
MEMORY_TARGET, PAUSE_TARGET, TAKEOVER_TARGET, NOW_TARGET, PAST_TARGET = 2, 1, 10, 0.3, 2  # GiB, and then seconds


class Measured(NamedTuple):
    memory: float
    pause: float
    takeover: float
    commands: dict[str, float]  # the median of each
    notes: list[str]


def submission(number: int) -> dict[str, Any]:
    draw = Random(number)
    resources = {"cpu": draw.choice(CORES), "memory": f"{draw.choice(MEBIBYTES)}Mi"}
    command = ["python", "process.py", f"--shard={number}", f"--seed={draw.getrandbits(32)}"]
    job = {"kind": "Job", "name": f"job-{number}", "pool": draw.choice(POOLS), "command": command}
    return {"apply": job | {"resources": resources}}


class Trial:
    def __init__(self, cell: Cell, jobs: int) -> None:
        self._cell, self._jobs = cell, jobs
        self._schedulers = [cell.server("scheduler"), cell.cluster.serve("standby", "scheduler")]
        self._numbers, self._draw = itertools.count(), Random(0)
        self._token = ""
        self.pauses: dict[str, float] = {}

    async def prepare(self) -> None:
        """Pools that reserve four fifths of the cell, and a user who may have all the jobs."""
        cell, share = self._cell, 0.8 * len(self._cell.sink.held) / len(POOLS)
        reservation = {"cpu": round(share * NODE_CORES), "memory": f"{round(share * NODE_GIB)}Gi"}
        pools = [{"kind": "Pool", "name": pool, "reservation": reservation} for pool in POOLS]
        quota = {"max_live_jobs": 2 * self._jobs, "max_stored_bytes": "8Gi"}
        with Client(data=cell.server("api").data) as admin:
            await asyncio.to_thread(admin.send, [{"configure": quota}, *({"apply": pool} for pool in pools)])
            self._token = (await asyncio.to_thread(admin.create_token, "pipelines")).token
        await cell.until_members(cell.bus.topics.schedulers, 2)

    async def fill(self) -> None:
        """Through the API, as a user."""
        batches = iter([min(MAX_BATCH, self._jobs - first) for first in range(0, self._jobs, MAX_BATCH)])
        async with self._watching_pauses("while it fills"):
            await asyncio.gather(*(asyncio.to_thread(self._send, batches) for _ in range(SENDERS)))

    async def time_commands(self) -> dict[str, list[float]]:
        """While jobs end and arrive. Each `--at` names another moment, since the server remembers the latest few."""
        cell, draw = self._cell, self._draw
        env = cell.cluster.env | {"PACELINE_URL": cell.server("api").url, "PACELINE_TOKEN": self._token}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        filled, took = (await self.status())["seq"], dict[str, list[float]]()
        (waiting,) = await asyncio.to_thread(cell.cluster.get, "jobs?state=pending&order=newest&limit=1")
        commands = {"explain": ["explain", waiting["name"]], "get pools": ["get", "pools"]}
        commands["get jobs"] = ["get", "jobs", "--limit", str(PAGE)]
        async with self._watching_pauses("while jobs end and arrive"), running(self._churn()):
            for turn in range(1 + TURNS):  # the first warms the command's own files
                for (name, arguments), is_past in itertools.product(commands.items(), (False, True)):
                    at = ["--at", str(draw.randint(filled, (await self.status())["seq"]))] if is_past else []
                    command = [sys.executable, "-P", "-m", "paceline", *arguments, *at]
                    seconds = await asyncio.to_thread(timed, command, env, False, 1)
                    took.setdefault(name + " --at" * is_past, []).extend([seconds] if turn else [])
        return took

    async def administer(self) -> None:
        """Changes that concern every job, or might."""
        cell, pool = self._cell, {"kind": "Pool", "name": POOLS[0], "share": 2}
        for what, request in {
            "a pool changes": {"apply": pool},
            "a setting changes": {"configure": {"preempt_after": "45s"}},
            "a node drains": {"drain": {"node": "node-0"}},
            "a name is mistyped": {"cancel": "jbo-1"},
        }.items():
            async with self._watching_pauses(f"as {what}"):
                await asyncio.to_thread(cell.cluster.post, "requests?timeout=60", request)

    async def take_over(self) -> float:
        """Seconds from `kill -9` until room that is freed just after it has been given to a job."""
        async with watching_commits(self._cell.bus) as commits:
            leader = await self.leader()
            began = time.perf_counter()
            leader.end()
            self._end_some()
            took = await commits.time_of(RunsPlaced, 1) - began
        async with self._watching_pauses("after the takeover"), running(self._churn()):
            await asyncio.sleep(5)
        return took

    async def restart(self) -> float:
        """Seconds from `kill -9` of every role until the same, and the API has caught up."""
        cell = self._cell
        servers = [each for each in cell.cluster.servers if each.should_run]
        for server in servers:
            server.end()
        began = time.perf_counter()
        async with watching_commits(cell.bus) as commits:
            for server in servers:
                server.start()
            self._end_some()
            await commits.time_of(RunsPlaced, 1)
        await cell.until(lambda: (cell.cluster.get("status") or {}).get("lag") == 0, "the API has caught up")
        return time.perf_counter() - began

    async def status(self) -> Any:
        return await asyncio.to_thread(self._cell.cluster.until, lambda: self._cell.cluster.get("status"), "it answers")

    async def leader(self) -> Server:
        name = (await self.status())["leader"]
        return next(each for each in self._schedulers if name.endswith(f":{each.process.pid}"))

    def _send(self, counts: Iterator[int]) -> None:
        with Client(self._cell.server("api").url, self._token) as client:
            for count in counts:
                verdicts = client.send([submission(next(self._numbers)) for _ in range(count)])
                require(all(each.state != "rejected" for each in verdicts), f"A job was rejected: {verdicts[-1]}")

    def _end_some(self) -> None:
        nodes = self._draw.choices(list(self._cell.sink.held.values()), k=REPLACED_A_TICK)
        self._cell.sink.finish({self._draw.choice(list(runs)) for runs in nodes if runs})

    async def _churn(self) -> None:
        while True:
            self._end_some()
            await asyncio.gather(asyncio.to_thread(self._send, iter([REPLACED_A_TICK])), asyncio.sleep(TICK))

    @asynccontextmanager
    async def _watching_pauses(self, when: str) -> AsyncIterator[None]:
        """The longest time between two rounds, by the leader's clock, while a report reaches it every `TICK`."""
        bus, times = self._cell.bus, list[int]()

        async def prod() -> None:
            while True:
                self._cell.sink.finish([0])  # there is no such run
                await asyncio.sleep(TICK)

        async def until_more(count: int) -> None:
            count += len(times)
            await self._cell.until(lambda: len(times) >= count, "the leader decides")

        async def read() -> None:
            async with await bus.reader(await bus.ends([journal_of(bus)])) as reader:
                while True:
                    times.extend([codec.decode(record.value).time for record in await reader.read()])

        async with running(read()), running(prod()):
            await until_more(1)
            yield
            await until_more(3)
        self.pauses[when] = max(later - earlier for earlier, later in itertools.pairwise(times)) / 1e6


def peak_gibibytes(server: Server) -> float:
    """Of resident memory."""
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{server.process.pid}/status").read_text())
    assert found
    return int(found[1]) / 2**20


async def measure_cell(jobs: int) -> Measured:
    nodes = equal_nodes(round(jobs / 2 * statistics.mean(CORES) / NODE_CORES))
    async with running_cell(nodes) as cell:
        trial = Trial(cell, jobs)
        await trial.prepare()
        cpu, began = cell.cpu_seconds(), time.perf_counter()
        await trial.fill()
        live = (await trial.status())["jobs"]
        require(live["pending"] + live["running"] == jobs, f"{jobs} jobs should live, but these do: {live}")
        notes = [
            f"{live['running']:,} run on {len(nodes):,} nodes and {live['pending']:,} wait, after "
            f"{time.perf_counter() - began:.0f} s; cpu a job: {cpu_per(cpu, cell.cpu_seconds(), jobs)}"
        ]
        commands = await trial.time_commands()
        await trial.administer()
        peaks = {each.data.name: peak_gibibytes(each) for each in cell.cluster.servers}
        takeover = await trial.take_over()
        memory = max(peaks["scheduler"], peaks["standby"], peak_gibibytes(await trial.leader()))
        notes += [
            "peak GiB: " + ", ".join(f"{name} {size:.2f}" for name, size in peaks.items()),
            "longest pause: " + ", ".join(f"{seconds:.2f} s {when}" for when, seconds in trial.pauses.items()),
            "slowest: " + ", ".join(f"{name} {max(times):.2f} s" for name, times in commands.items()),
            f"a restart of every role: {await trial.restart():.1f} s",
        ]
    medians = {name: statistics.median(times) for name, times in commands.items()}
    return Measured(memory, max(trial.pauses.values()), takeover, medians, notes)


async def measure(with_peers: bool, jobs: int = JOBS) -> list[Figure]:
    gc.disable()  # a pause of this process would pass for one of the leader
    try:
        ours, small = await measure_cell(jobs), min(SMALL, jobs // 2)
        peer = await measure_cell(small) if with_peers else None
    finally:
        gc.enable()

    def figure(work: str, of: Callable[[Measured], float], unit: str, target: float, notes: list[str]) -> Figure:
        theirs = f"{of(peer):.2f} {unit} at {small:,}" if peer else "the small cell was left out"
        return Figure(work, f"{of(ours):.2f} {unit}", theirs, f"under {target} {unit}", of(ours) < target, notes)

    notes = [*ours.notes, *(f"at {small:,}: {note}" for note in (peer.notes if peer else ()))]
    return [
        figure(f"the leader's peak memory, at {jobs:,} jobs", lambda each: each.memory, "GiB", MEMORY_TARGET, notes),
        figure("its longest pause", lambda each: each.pause, "s", PAUSE_TARGET, []),
        figure("takeover", lambda each: each.takeover, "s", TAKEOVER_TARGET, []),
        *(
            figure(name, lambda each: each.commands[name], "s", PAST_TARGET if "--at" in name else NOW_TARGET, [])  # noqa: B023
            for name in ours.commands
        ),
    ]

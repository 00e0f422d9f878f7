"""A full cell with a standing queue of unlike jobs, on Kafka, beside kube-scheduler."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks.journal_size import journal_size
from benchmarks.kafka_cell import Cell, running_cell
from benchmarks.peers import kube_scheduler
from benchmarks.peers.churn import POOLS, WAITING_PER_NODE, Churn, Job, Sustained
from benchmarks.peers.figure import Figure, require
from benchmarks.peers.work import NODE_CORES, NODE_GIB, equal_nodes
from paceline.client import Client
from paceline.events.commands import Commands
from paceline.events.wire.bodies import MAX_BATCH
from tests.support.simulated_sink import RUNS_PER_REPORT, SimulatedSink

NODES = 1000
SECONDS = 60  # of warm-up, and then of timing
SENDERS = 2
RESERVED = 0.8  # of the cell, by all the pools together
TARGET = 10  # times the peer
TARGET_BYTES = 200


class Nodes(SimulatedSink):
    """Tells the churn what starts and what is evicted. With no churn, each run ends at once."""

    churn: Churn | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.evictions = 0
        self._run_of: dict[str, int] = {}
        self._job_of: dict[int, str] = {}

    def end(self, names: list[str]) -> None:
        runs = [self._run_of.pop(name) for name in names if name in self._run_of]
        for run in runs:
            del self._job_of[run]
        self.finish(runs)

    def end_all(self) -> None:
        self.churn = None
        self.end(list(self._run_of))

    def _carry_out(self, commands: Commands) -> None:
        super()._carry_out(commands)
        started = {start.launch.job: start.runs[0] for start in commands.starts}
        self._run_of |= started
        self._job_of |= {run: name for name, run in started.items()}
        if self.churn:
            self.churn.placed(started)
        else:
            self.end(list(started))
        for run in (run for stop in commands.stops for run in stop.runs if run in self._job_of):
            del self._run_of[name := self._job_of.pop(run)]
            self.evictions += 1
            if self.churn:
                self.churn.evicted(name)


def submission(job: Job) -> dict[str, Any]:
    resources = {"cpu": job.cores, "memory": f"{job.mebibytes}Mi"}
    manifest = {"name": job.name, "pool": job.pool, "command": job.command, "env": job.env, "resources": resources}
    return {"apply": {"kind": "Job"} | manifest}


def as_user(cell: Cell, nodes: int) -> Client:
    """Makes the pools, and logs in with a user's token."""
    share = RESERVED * nodes / len(POOLS)
    reservation = {"cpu": round(share * NODE_CORES), "memory": f"{round(share * NODE_GIB)}Gi"}
    with Client(data=cell.server("api").data) as admin:
        for pool in POOLS:
            admin.apply({"kind": "Pool", "name": pool, "reservation": reservation})
        return Client(cell.server("api").url, admin.create_token("pipelines").token)


def keep_busy(cell: Cell, churn: Churn, nodes: int, seconds: float, end: Callable[[list[str]], object]) -> Sustained:
    def send() -> None:
        while jobs := churn.arrivals(MAX_BATCH):
            rejected = [each for each in client.send(map(submission, jobs)) if each.state == "rejected"]
            require(not rejected, f"A job was rejected: {rejected[:1]}")
            churn.accepted(len(jobs))

    def end_jobs() -> None:
        while names := churn.endings(RUNS_PER_REPORT):
            end(names)

    with as_user(cell, nodes) as client, churn.driven_by([*[send] * SENDERS, end_jobs]):
        return churn.sustain(seconds, cell.cpu_seconds)


def describe(name: str, result: Sustained) -> list[str]:
    return [
        f"{name}: {result.full:.0%} full, {result.waiting:,.0f} waiting; "
        f"delay {result.median_delay:.1f} s at the median, {result.delay_99:.1f} s at the 99th percentile",
        f"{name}, cpu a job: {result.cpu}",
    ]


async def measure(with_peers: bool, nodes: int = NODES, seconds: float = SECONDS) -> list[Figure]:
    async with running_cell(equal_nodes(nodes), sink=Nodes) as cell:
        sink = cell.sink
        assert isinstance(sink, Nodes)
        churn = sink.churn = Churn(nodes)
        end = partial(asyncio.get_running_loop().call_soon_threadsafe, sink.end)
        ours = await asyncio.to_thread(keep_busy, cell, churn, nodes, seconds, end)
        sink.end_all()  # so that the journal holds the whole life of every job
        await cell.until_status("jobs", {"pending": 0, "running": 0})
        size = await journal_size(cell.bus)
    notes = [*describe("Paceline", ours), f"{churn.sent:,} jobs in all, and {sink.evictions:,} evictions"]
    rate, peer_rate, met = f"{ours.rate:,.0f} jobs/s", "kube-scheduler was left out", None
    if with_peers:
        peer = await asyncio.to_thread(kube_scheduler.keep_busy, nodes, seconds)
        rate, peer_rate = f"{rate}, {ours.rate / peer.rate:.1f} times", f"kube-scheduler {peer.rate:,.0f} pods/s"
        met = ours.rate >= TARGET * peer.rate
        notes += describe("Kubernetes", peer)
    texts, rest = size.texts / churn.sent, (size.total - size.texts) / churn.sent
    return [
        Figure(
            f"{nodes * WAITING_PER_NODE:,} wait for {nodes:,} nodes", rate, peer_rate, f"{TARGET} times", met, notes
        ),
        Figure(
            "a job's life in the journal",
            f"{rest:,.0f} bytes",
            f"its command and environment take {texts:,.0f} more",
            f"{TARGET_BYTES} bytes",
            rest <= TARGET_BYTES,
        ),
    ]

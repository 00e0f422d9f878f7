"""A long run of short jobs through real role processes on Kafka, to see whether any process's memory grows.

The agents are a stand-in, which keeps to the wire protocol and starts no process.
Ctrl-C reports on the jobs so far.
Run it from the root of the checkout: python -m benchmarks.soak
"""

import argparse
import asyncio
import os
import random
import secrets
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from benchmarks.kafka_cell import Cell
from paceline.cli.output import print_table
from paceline.events.bus.base import BusUnavailableError, Message
from paceline.events.bus.kafka.bus import KafkaBus
from paceline.events.bus.kafka.settings import KafkaSettings
from paceline.events.bus.topics import Partition
from paceline.events.commands import StartRuns
from paceline.events.specs import CORE, NodeSpec
from tests.support.cluster import Cluster
from tests.support.kafka import LocalBroker
from tests.support.scripted import running
from tests.support.simulated_sink import SimulatedSink

MIB = 1 << 20
PROCESSES = {"scheduler-1": "scheduler", "dispatcher": "dispatcher", "liveness": "liveness", "api": "api"}
NODES, CORES = 50, 16  # fewer slots than jobs in flight, so that there is always a queue
IN_FLIGHT = 2000
FAILING = 0.02  # of the runs; each job may retry once
SAMPLES = 50
FLAT = 0.05  # the most that memory may grow between the middle of the run and its end
WAIT_TIMEOUT = 600  # seconds with no job ending
ENDS = ("succeeded", "failed", "cancelled", "rejected")


class Sample(NamedTuple):
    jobs: int
    memory: dict[str, int]
    disk: dict[str, int]


def size_of(folder: Path, pattern: str = "**/*") -> int:
    total = 0
    for file in folder.glob(pattern):
        with suppress(FileNotFoundError):  # compacted away meanwhile
            total += file.stat().st_blocks * 512
    return total


def own_memory(pid: int) -> int:
    """Resident, less the pages of libraries, which the kernel may drop at any time and so hide a leak."""
    info = psutil.Process(pid).memory_info()
    return info.rss - info.shared


class PatientBus(KafkaBus):
    """The stand-in and the load wait out a stall, as real agents and publishers do."""

    async def publish_many(self, messages: Sequence[Message]) -> list[int]:
        while True:
            with suppress(BusUnavailableError):
                return await super().publish_many(messages)
            await asyncio.sleep(1)


class Soak:
    """Every job has a name and a request id of its own, and a size and an environment that seldom recur."""

    def __init__(self, jobs: int, in_flight: int) -> None:
        self.ended: Counter[str] = Counter()
        self.samples: list[Sample] = []
        self._jobs, self._in_flight = jobs, in_flight
        self._has_ended = bytearray(jobs)
        self._random = random.Random(0)
        self._started: list[int] = []
        self._progress = asyncio.Event()

    def note_start(self, start: StartRuns) -> None:
        self._started += start.runs

    async def end_runs(self, sink: SimulatedSink) -> None:
        while True:
            await asyncio.sleep(0.02)
            runs, self._started = self._started, []
            failing = {run for run in runs if self._random.random() < FAILING}
            sink.finish(run for run in runs if run not in failing)
            sink.finish(sorted(failing), exit_code=1)

    async def count_ends(self, cell: Cell) -> None:
        async with await cell.bus.reader({Partition(cell.bus.topics.outcomes): 0}) as reader:
            while True:
                for record in await reader.read():
                    outcome = msgspec.json.decode(record.value)
                    number = int(outcome["job"].removeprefix("job-"))
                    if outcome["state"] in ENDS and not self._has_ended[number]:  # an outcome may come twice
                        self._has_ended[number] = True
                        self.ended[outcome["state"]] += 1
                self._progress.set()

    def _submission(self, cell: Cell, number: int) -> Message:
        resources = {"cpu": self._random.choice((0.5, 1, 2)), "memory": f"{64 * self._random.randrange(1, 9)}Mi"}
        job = {"kind": "Job", "name": f"job-{number}", "command": ["true"], "resources": resources, "retries": 1}
        return cell.request(secrets.token_hex(16), apply=job | {"env": {"INPUT": secrets.token_hex(8)}})

    async def submit(self, cell: Cell, broker_data: Path) -> None:
        sent, began = 0, time.monotonic()
        while len(self.samples) < SAMPLES:
            self._progress.clear()
            done = self.ended.total()
            if done >= (len(self.samples) + 1) * self._jobs // SAMPLES:
                self.samples.append(sample := await asyncio.to_thread(take_sample, cell, broker_data, done))
                memory = " ".join(f"{name} {size / MIB:.1f}" for name, size in sample.memory.items())
                print(f"{time.monotonic() - began:5.0f} s {done:>9,} jobs  MiB: {memory}", file=sys.stderr)
            elif (until := min(self._jobs, done + self._in_flight)) > sent:
                await cell.bus.publish_many([self._submission(cell, number) for number in range(sent, until)])
                sent = until
            else:
                await self._await_progress()

    async def _await_progress(self) -> None:
        """In short waits, so that a pause of the whole run counts as only one of them."""
        for _ in range(WAIT_TIMEOUT):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._progress.wait(), 1)
                return
        raise SystemExit(f"No job has ended for {WAIT_TIMEOUT} s.")


def take_sample(cell: Cell, broker_data: Path, jobs: int) -> Sample:
    """The API is asked what an open dashboard would ask, so that its caches fill as well."""
    for path in ("status", "nodes", "pools", "jobs?order=newest&limit=100", f"jobs/job-{jobs // 2}"):
        cell.cluster.until(partial(cell.cluster.get, path), f"the API gives {path}", WAIT_TIMEOUT)
    servers = {server.data.name: server for server in cell.cluster.servers}
    memory = {name: own_memory(server.process.pid) for name, server in servers.items()}
    disk = {name: size_of(server.data) for name, server in servers.items()}
    return Sample(jobs, memory, disk | {"journal": size_of(broker_data, "*.journal-0/*.log")})


def report(samples: list[Sample]) -> bool:
    """Memtables fill and empty, so each figure is the median of a fifth of the run."""
    parts = [samples[part * len(samples) // 5 : (part + 1) * len(samples) // 5] for part in range(5)]
    last, rows, flat = samples[-1], [], True
    for name in last.memory:
        medians = [statistics.median(sample.memory[name] for sample in part) for part in parts]
        growth = medians[-1] / medians[2] - 1
        flat &= growth <= FLAT
        peak = max(sample.memory[name] for sample in samples)
        sizes = [f"{size / MIB:.0f}" for size in (*medians, peak)]
        rows.append([name, *sizes, f"{growth:+.1%}", f"{last.disk[name] / last.jobs:.0f}"])
    stretches = [f"MiB to {part[-1].jobs // 1000}k" for part in parts]
    print_table(["process", *stretches, "peak", "since the middle", "disk bytes a job"], rows)
    print(f"The journal takes {last.disk['journal'] / last.jobs:.0f} bytes a job.")
    return flat


async def run(root: Path, broker: LocalBroker, soak: Soak) -> None:
    nodes = [NodeSpec(name=f"node-{n}", resources={"cpu": CORES * CORE, "memory": 64 << 30}) for n in range(NODES)]
    with Cluster(root, broker.address, "soak") as cluster:
        async with await PatientBus.open(KafkaSettings(broker=broker.address), cluster.cell) as bus:
            for name, role in PROCESSES.items():
                cluster.serve(name, role)
            cell = Cell(cluster, bus, sink := SimulatedSink(bus, nodes, soak.note_start))
            async with running(sink.run(), soak.end_runs(sink), soak.count_ends(cell)):
                await cell.until_status("nodes", {"ready": NODES, "lost": 0})
                cluster.serve("scheduler-2", "scheduler")
                await soak.submit(cell, root / "broker" / "data")
                await cell.until_status("jobs", {"pending": 0, "running": 0})
            cpu = ", ".join(f"{name} {seconds:.0f}" for name, seconds in cell.cpu_seconds().items())
            print(f"{soak.ended.total():,} jobs ended {dict(soak.ended)} in {sink.started:,} runs. Cpu seconds: {cpu}")
            status = cluster.get("status")
            print(f"{status['seq']:,} journal entries in {status['epoch']} epochs; load {os.getloadavg()[2]:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1_000_000)
    parser.add_argument("--in-flight", type=int, default=IN_FLIGHT, help="with few, the rounds are many and small")
    flags = parser.parse_args()
    if flags.jobs < 1000 or flags.in_flight < 1:
        parser.error("--jobs must be at least 1000, and --in-flight at least 1")
    soak = Soak(flags.jobs, flags.in_flight)
    with tempfile.TemporaryDirectory(prefix="paceline-soak-") as folder:
        broker = LocalBroker(Path(folder) / "broker")
        try:
            broker.start(WAIT_TIMEOUT)
            asyncio.run(run(Path(folder), broker, soak))
        except KeyboardInterrupt:
            if len(soak.samples) < 5:
                raise
        finally:
            broker.kill()
    if not report(soak.samples):
        sys.exit(f"Memory grew by more than {FLAT:.0%} between the middle of the run and its end.")
    if soak.ended["succeeded"] + soak.ended["failed"] != flags.jobs:
        sys.exit(f"Only some of the jobs ran: {dict(soak.ended)}")


if __name__ == "__main__":
    main()

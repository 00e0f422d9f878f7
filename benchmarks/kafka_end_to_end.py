"""Tasks per second from request to command through a real broker, beside raw aiokafka moving one record per task.

Run it from the root of the checkout: python -m benchmarks.kafka_end_to_end
"""

import argparse
import asyncio
import statistics
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.kafka_cell import Cell, describe_machine, running_cell
from paceline.events.bus.base import Message
from paceline.events.bus.kafka import KafkaBus
from paceline.events.commands import StartRuns
from paceline.events.specs import CORE, NodeSpec

GIB = 1 << 30
NODE = {"cpu": 96 * CORE, "memory": 384 * GIB}
SHAPES = (
    {"cpu": 0.5, "memory": "1Gi"},
    {"cpu": 1, "memory": "4Gi"},
    {"cpu": 2, "memory": "4Gi"},
    {"cpu": 1, "memory": "8Gi"},
)
SLOTS_PER_NODE = 48  # of the largest shape
LATENCY_SAMPLES = 50
PEER_RECORD = bytes(100)


class Starts:
    """Counts the runs that reach the simulated nodes."""

    def __init__(self) -> None:
        self.runs: list[int] = []
        self._more = asyncio.Event()

    def __call__(self, start: StartRuns) -> None:
        self.runs += start.runs
        self._more.set()

    async def take(self, count: int) -> list[int]:
        async with asyncio.timeout(600):
            while len(self.runs) < count:
                self._more.clear()
                await self._more.wait()
        runs, self.runs = self.runs, []
        if len(set(runs)) != count or len(runs) != count:
            raise SystemExit(f"Expected {count} starts, but got {len(runs)}, of {len(set(runs))} runs.")
        return runs


def submission(cell: Cell, name: str, instances: int, shape: int) -> Message:
    job = {"kind": "Job", "name": name, "command": ["true"], "instances": instances}
    return cell.request(name, apply=job | {"resources": SHAPES[shape % len(SHAPES)]})


async def idle_latencies(cell: Cell, starts: Starts) -> list[float]:
    latencies = []
    for number in range(LATENCY_SAMPLES):
        began = time.perf_counter()
        await cell.bus.publish(submission(cell, f"single-{number}", 1, number))
        runs = await starts.take(1)
        latencies.append(time.perf_counter() - began)
        cell.sink.finish(runs)
        await cell.until_status("jobs", {"pending": 0, "running": 0})
    return latencies


async def peer_rate(cell: Cell, tasks: int) -> float:
    """One hop, with the same client settings. Paceline's path has three: requests, journal and commands."""
    settings = cell.bus.settings
    async with await KafkaBus.open(settings, f"{cell.bus.topics.cell}-peer") as bus:
        topic = bus.topics.requests
    async with AIOKafkaProducer(**settings.producer()) as producer, AIOKafkaConsumer(**settings.consumer()) as consumer:
        consumer.assign([TopicPartition(topic, 0)])

        async def read_all() -> None:
            unread = tasks
            while unread:
                unread -= sum(map(len, (await consumer.getmany(timeout_ms=1000)).values()))

        began, reading = time.perf_counter(), asyncio.create_task(read_all())
        for _ in range(tasks):
            await producer.send(topic, PEER_RECORD, partition=0)
        await reading
        return tasks / (time.perf_counter() - began)


async def measure(node_count: int, jobs: int, instances: int) -> None:
    nodes = [NodeSpec(name=f"node-{n}", resources=NODE, labels={"rack": f"r{n // 40}"}) for n in range(node_count)]
    tasks, starts = jobs * instances, Starts()
    async with running_cell(nodes, starts) as cell:
        latencies = await idle_latencies(cell, starts)
        requests = [submission(cell, f"job-{number}", instances, number) for number in range(jobs)]
        cpu_before, began = cell.cpu_seconds(), time.perf_counter()
        await cell.bus.publish_many(requests)
        runs = await starts.take(tasks)
        commanded = time.perf_counter() - began
        await cell.until_status("jobs", {"pending": 0, "running": jobs})
        projected = time.perf_counter() - began

        cell.sink.finish(runs)
        await cell.until(lambda: cell.sink.forgotten == cell.sink.started, "every result is acknowledged")
        await cell.until_status("jobs", {"pending": 0, "running": 0})
        whole_life, cpu_after = time.perf_counter() - began, cell.cpu_seconds()
        listed = await asyncio.to_thread(cell.cluster.json, "get", "jobs")
        if [job["state"] for job in listed] != ["succeeded"] * (jobs + LATENCY_SAMPLES):
            raise SystemExit("The projections do not show every job as succeeded.")
        peer = await peer_rate(cell, tasks)

    print(f"{jobs:,} jobs of {instances} instances on {node_count:,} heartbeating nodes; {describe_machine()}")
    for label, rate in (
        ("request to command", tasks / commanded),
        ("  and in the projections", tasks / projected),
        ("  and ended, acknowledged and projected", tasks / whole_life),
        ("peer: aiokafka, a record per task, one hop", peer),
    ):
        print(f"{label:<44}{rate:>9,.0f} tasks/s  {rate / peer:5.2f} x peer")
    median, worst = statistics.median(latencies) * 1000, max(latencies) * 1000
    print(f"one task, request to command, in an idle cell: median {median:.1f} ms, worst {worst:.1f} ms")
    costs = (f"{name} {(cpu_after[name] - cpu_before[name]) / tasks * 1e6:.1f}" for name in cpu_after)
    print("cpu for a task's whole life, in microseconds:", ", ".join(costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--instances", type=int, default=100)
    flags = parser.parse_args()
    if min(flags.nodes, flags.jobs, flags.instances) < 1:
        parser.error("--nodes, --jobs and --instances must be at least 1")
    if flags.jobs * flags.instances > flags.nodes * SLOTS_PER_NODE:
        parser.error(f"all tasks must fit at once, and a node is sure to hold only {SLOTS_PER_NODE}")
    asyncio.run(measure(flags.nodes, flags.jobs, flags.instances))


if __name__ == "__main__":
    main()

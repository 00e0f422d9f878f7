"""Jobs of 100 instances, from request to command and into the projections, beside aiokafka moving a record a task."""

import asyncio
import time

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.kafka_cell import Cell, running_cell
from benchmarks.peers.figure import Figure, cpu_per, require
from benchmarks.peers.work import Starts, equal_nodes, finish_all, submissions
from paceline.events.bus.kafka.bus import KafkaBus

NODES, JOBS, INSTANCES = 5000, 2000, 100
TASKS = JOBS * INSTANCES
TARGET = 10_000  # tasks a second
PEER_RECORD = bytes(100)


async def peer_rate(cell: Cell) -> float:
    """One hop, with the same client settings. Paceline's path has three: requests, journal and commands."""
    settings = cell.bus.settings
    async with await KafkaBus.open(settings, f"{cell.bus.topics.cell}-peer") as bus:
        topic = bus.topics.requests
    async with AIOKafkaProducer(**settings.producer()) as producer, AIOKafkaConsumer(**settings.consumer()) as consumer:
        consumer.assign([TopicPartition(topic, 0)])
        await producer.send_and_wait(topic, PEER_RECORD, partition=0)  # a new topic takes a moment to get its leader
        await consumer.getone()

        async def read_all() -> None:
            unread = TASKS
            while unread:
                unread -= sum(map(len, (await consumer.getmany(timeout_ms=1000)).values()))

        began, reading = time.perf_counter(), asyncio.create_task(read_all())
        for _ in range(TASKS):
            await producer.send(topic, PEER_RECORD, partition=0)
        await reading
        return TASKS / (time.perf_counter() - began)


async def measure(with_peers: bool) -> list[Figure]:
    starts = Starts()
    async with running_cell(equal_nodes(NODES), starts) as cell:
        requests = submissions(cell, "job", JOBS, INSTANCES)
        cpu_before, began = cell.cpu_seconds(), time.perf_counter()
        await cell.bus.publish_many(requests)
        runs = await starts.take(TASKS)
        commanded = TASKS / (time.perf_counter() - began)
        await cell.until_status("jobs", {"pending": 0, "running": JOBS})
        projected = TASKS / (time.perf_counter() - began)
        await finish_all(cell, runs)
        whole_life, cpu_after = TASKS / (time.perf_counter() - began), cell.cpu_seconds()
        listed = await asyncio.to_thread(cell.cluster.json, "get", "jobs")
        require([job["state"] for job in listed] == ["succeeded"] * JOBS, "Not every job shows as succeeded.")
        peer = await peer_rate(cell)
    notes = [
        f"to the command alone {commanded:,.0f} tasks/s; ended, acknowledged and projected {whole_life:,.0f}",
        f"cpu for a task's whole life: {cpu_per(cpu_before, cpu_after, TASKS)}",
    ]
    work = f"{JOBS:,} jobs of {INSTANCES} on {NODES:,} nodes"
    ours, theirs = f"{projected:,.0f} tasks/s", f"aiokafka, one hop, {peer:,.0f} records/s"
    return [Figure(work, ours, theirs, f"{TARGET:,} tasks/s", projected >= TARGET, notes)]

"""One-instance jobs, from request to committed placement on Kafka, beside kube-scheduler."""

import asyncio
import statistics
import time

from benchmarks.kafka_cell import Cell, running_cell
from benchmarks.peers.commits import watching_commits
from benchmarks.peers.figure import Figure, cpu_per
from benchmarks.peers.kube_scheduler import bind_pods
from benchmarks.peers.work import Starts, equal_nodes, finish_all, submissions
from paceline.events.decisions import RunsPlaced

NODES, JOBS = 1000, 5000
BURSTS, JUDGED = 15, 5  # only the last few count: until then Java is busy compiling the new broker
TARGET = 10  # times the peer


async def burst(cell: Cell, starts: Starts, name: str) -> tuple[float, str]:
    """Jobs a second, and the cpu that each took."""
    requests = submissions(cell, name, JOBS, 1)
    async with watching_commits(cell.bus) as commits:
        cell.sink.listening.clear()  # nodes are other machines, and the peer has no kubelets to feed either
        cpu_before, began = cell.cpu_seconds(), time.perf_counter()
        await cell.bus.publish_many(requests)
        took = await commits.time_of(RunsPlaced, JOBS) - began
    cell.sink.listening.set()
    runs = await starts.take(JOBS)
    await cell.until_status("jobs", {"pending": 0, "running": JOBS})
    cpu = cpu_per(cpu_before, cell.cpu_seconds(), JOBS)
    await finish_all(cell, runs)
    return JOBS / took, cpu


async def measure(with_peers: bool) -> list[Figure]:
    starts = Starts()
    async with running_cell(equal_nodes(NODES), starts) as cell:
        bursts = [await burst(cell, starts, f"burst{number}") for number in range(BURSTS)]
    rate, cpu = statistics.median_low(bursts[-JUDGED:])
    notes = [f"each burst: {', '.join(f'{each:,.0f}' for each, _ in bursts)} jobs/s", f"cpu a job: {cpu}"]
    ours, theirs, met = f"{rate:,.0f} jobs/s", "kube-scheduler was left out", None
    if with_peers:
        peer = await asyncio.to_thread(bind_pods, NODES, JOBS)
        ours, theirs = f"{ours}, {rate / peer.rate:.1f} times", f"kube-scheduler {peer.rate:,.0f} pods/s"
        met = rate >= TARGET * peer.rate
        notes.append(f"cpu a pod: {peer.cpu}")
    return [Figure(f"{JOBS:,} jobs of 1 on {NODES:,} nodes", ours, theirs, f"{TARGET} times", met, notes)]

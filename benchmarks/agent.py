"""How fast one agent starts tasks, on the embedded log: `python -m benchmarks.agent`."""

import asyncio
import logging
import os
import statistics
import tempfile
import time
from pathlib import Path

import structlog

from paceline.events import codec
from paceline.events.bus.base import Reader
from paceline.events.bus.embedded import EmbeddedBus
from paceline.events.bus.topics import Partition
from paceline.events.inputs import RunsExited
from paceline.sinks.agent.config import TaskOptions
from tests.support.node import Node, starts

TASKS = 3000
SLOTS = 50
SINGLE_STARTS = 200


async def results(reports: Reader, runs: list[int]) -> None:
    waiting = set(runs)
    while waiting:
        for report in (codec.decode(record.value) for record in await reports.read()):
            if isinstance(report, RunsExited):
                assert not any(report.exit_codes), report
                waiting.difference_update(report.runs)


async def tasks_per_second(node: Node, reports: Reader) -> float:
    began = time.perf_counter()
    for first in range(0, TASKS, SLOTS):
        runs = list(range(first, first + SLOTS))
        await node.send(starts=[starts(runs, ["/bin/true"])])
        await results(reports, runs)
        await node.forget(*runs)
    return TASKS / (time.perf_counter() - began)


async def start_delays(node: Node, reports: Reader) -> list[float]:
    """Milliseconds from before a command is published until its process reads the clock."""
    delays = []
    for run in range(TASKS, TASKS + SINGLE_STARTS):
        began = time.time_ns()
        await node.start(run, ["date", "+%s%N"])
        await results(reports, [run])
        delays.append((int(node.output(run)) - began) / 1e6)
        await node.forget(run)
    return delays


async def main(scratch: Path, cgroups: bool) -> None:
    async with await EmbeddedBus.open(scratch / "bus") as bus, Node(bus, scratch).cleaned_up() as node:
        agent = await node.start_agent(tasks=TaskOptions(cgroups=cgroups))
        async with await bus.reader({Partition(bus.topics.reports): 0}) as reports:
            rate = await tasks_per_second(node, reports)
            delays = await start_delays(node, reports)
    print(f"{agent.spec.isolation or 'no cgroups'}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(f"{TASKS} of /bin/true, {SLOTS} at a time: {rate:.0f} tasks/s")
    percentiles = statistics.quantiles(delays, n=100)
    print(f"command to process: median {percentiles[49]:.1f} ms, 99th percentile {percentiles[98]:.1f} ms")


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    for with_cgroups in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(Path(folder), with_cgroups))

"""What confinement adds to a task's start, on one agent: `python -m benchmarks.confinement`.

Run it as root for a uid of the principal's own, and as another user for a user namespace.
"""

import asyncio
import itertools
import logging
import statistics
import tempfile
import time
from pathlib import Path

import structlog

from paceline.events.bus.embedded.bus import EmbeddedBus
from paceline.sinks.supervisor.records import ENDED
from tests.support.node import Node, starts

ROUNDS = 5  # the two kinds take turns, so that other work on the machine falls on both alike
SINGLES = 20
BURST = 200
COMMANDS = (["/bin/true"], ["touch", "file"])  # the second cannot pass its folders on to the next run

_numbers = itertools.count(1)


async def run_to_the_end(node: Node, count: int, command: list[str], who: str) -> list[int]:
    runs = list(itertools.islice(_numbers, count))
    await node.send(starts=[starts(runs, command, confined_as=who)])
    for run in runs:
        while not (node.run_folder(run) / ENDED).exists():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return runs


async def measure(node: Node, who: str) -> tuple[list[float], list[float]]:
    """Milliseconds from each command to its process's reading of the clock, and tasks a second in each burst."""
    delays = []
    for _ in range(SINGLES):
        asked = time.time()
        (run,) = await run_to_the_end(node, 1, ["/bin/date", "+%s.%N"], who)
        delays.append((float(node.output(run)) - asked) * 1000)
        await node.forget(run)
    rates = []
    for command in COMMANDS:
        began = time.monotonic()
        runs = await run_to_the_end(node, BURST, command, who)
        rates.append(BURST / (time.monotonic() - began))
        await node.forget(*runs)
        await node.settled()
    return delays, rates


async def main() -> None:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    with tempfile.TemporaryDirectory() as folder:
        bus = await EmbeddedBus.open(Path(folder, "bus"), "cell")
        async with bus, Node(bus, Path(folder)).cleaned_up() as node:
            spec = (await node.start_agent()).spec
            print(f"{spec.confinement or spec.admins_only}; {spec.isolation or 'no cgroups'}")
            results = [(who, await measure(node, who)) for _ in range(ROUNDS) for who in ("", "user")]
    for who, name in (("", "admin's"), ("user", "confined")):
        own = [result for whose, result in results if whose == who]
        delay = statistics.median(delay for delays, _ in own for delay in delays)
        plain, writing = map(statistics.median, zip(*(rates for _, rates in own), strict=True))
        print(f"{name}: median delay {delay:.1f} ms, {plain:.0f} tasks a second, {writing:.0f} that write a file")


if __name__ == "__main__":
    asyncio.run(main())

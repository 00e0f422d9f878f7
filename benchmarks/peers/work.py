"""The nodes and jobs of the rows that run on simulated nodes."""

import asyncio

from benchmarks.kafka_cell import WAIT_TIMEOUT, Cell
from benchmarks.peers.figure import require
from paceline.events.bus.base import Message
from paceline.events.commands import StartRuns
from paceline.events.specs import CORE, NodeSpec

NODE_CORES, NODE_GIB = 96, 384
SHAPES = ((0.5, 1), (1, 4), (2, 4), (1, 8))  # cores and GiB; jobs take them in turn


def equal_nodes(count: int) -> list[NodeSpec]:
    resources = {"cpu": NODE_CORES * CORE, "memory": NODE_GIB << 30}
    return [NodeSpec(name=f"node-{n}", resources=resources, labels={"rack": f"r{n // 40}"}) for n in range(count)]


def submissions(cell: Cell, prefix: str, count: int, instances: int) -> list[Message]:
    def submission(number: int) -> Message:
        name, (cores, gib) = f"{prefix}-{number}", SHAPES[number % len(SHAPES)]
        job = {"kind": "Job", "name": name, "command": ["true"], "instances": instances}
        return cell.request(name, apply=job | {"resources": {"cpu": cores, "memory": f"{gib}Gi"}})

    return [submission(number) for number in range(count)]


class Starts:
    """Collects the runs that reach the simulated nodes."""

    def __init__(self) -> None:
        self._runs: list[int] = []
        self._more = asyncio.Event()

    def __call__(self, start: StartRuns) -> None:
        self._runs += start.runs
        self._more.set()

    async def take(self, count: int) -> list[int]:
        async with asyncio.timeout(WAIT_TIMEOUT):
            while len(self._runs) < count:
                self._more.clear()
                await self._more.wait()
        runs, self._runs = self._runs, []
        require(len(set(runs)) == count == len(runs), f"{count} starts were due, but {len(runs)} came.")
        return runs


async def finish_all(cell: Cell, runs: list[int]) -> None:
    cell.sink.finish(runs)
    await cell.until(lambda: cell.sink.forgotten == cell.sink.started, "every result is acknowledged")
    await cell.until_status("jobs", {"pending": 0, "running": 0})

"""Running schedulers, as tasks or as processes, and giving them work.

`python -m tests.support.schedulers BROKER CELL FOLDER NAME` is one such process.
"""

import asyncio
import json
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from paceline.events.bus.base import Bus, Message
from paceline.events.bus.kafka.bus import KafkaBus
from paceline.events.bus.kafka.settings import KafkaSettings
from paceline.events.codec import records as codec
from paceline.events.decisions import Answered
from paceline.events.inputs import NodesUp
from paceline.events.specs import NodeSpec
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.engine import Core, warm_up
from paceline.processors.leader.epoch import Decider, Host
from paceline.processors.leader.scheduler import Scheduler, run_scheduler, wall_clock
from paceline.projections.state import State
from tests.support.journals import answers_of
from tests.support.waiting import eventually


@asynccontextmanager
async def scheduler(
    bus: Bus,
    folder: Path,
    name: str = "s1",
    clock: Callable[[], int] = wall_clock,
    new_core: Callable[[State, Cache], Decider] = Core,
    **machine: Any,
) -> AsyncIterator[asyncio.Task[None]]:
    await asyncio.to_thread(warm_up)
    host = Host(name=name, bus=bus, clock=clock, new_core=new_core, **machine)
    task = asyncio.create_task(Scheduler(host, folder / name).run())
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


def submission(bus: Bus, name: str, request: str | None = None, **manifest: object) -> Message:
    job = {"kind": "Job", "name": name, "command": ["true"], "resources": {"cpu": 1}, **manifest}
    return Message(bus.topics.requests, json.dumps({"id": request or name, "apply": job}).encode())


def node_up(bus: Bus, name: str = "n1", cores: int = 4) -> Message:
    return Message(
        bus.topics.signals, codec.encode(NodesUp(nodes=[NodeSpec(name=name, resources={"cpu": cores * 1000})]))
    )


async def answered(bus: Bus, count: int, timeout: float = 60) -> list[Answered]:
    """Every answer in the journal, once there are at least this many."""

    async def enough_answers() -> list[Answered] | None:
        answers = await answers_of(bus)
        return answers if len(answers) >= count else None

    return await eventually(enough_answers, timeout)


async def _serve(broker: str, cell: str, folder: str, name: str) -> None:
    async with await KafkaBus.open(KafkaSettings(broker=broker), cell) as bus:
        running = asyncio.create_task(run_scheduler(bus, Path(folder), name))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, running.cancel)
        with suppress(asyncio.CancelledError):
            await running


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))

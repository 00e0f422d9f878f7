"""When each round of the journal came to be committed, as a reader of Kafka sees it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TypeVar

from benchmarks.kafka_cell import WAIT_TIMEOUT
from paceline.events.bus.base import Bus, Reader
from paceline.events.codec import records as codec
from paceline.events.entries import Entry
from paceline.events.journal.reader import journal_of
from tests.support.scripted import running

T = TypeVar("T")


class Commits:
    """Decisions are kept as bytes, by type, so that watching takes little cpu from the cell."""

    def __init__(self) -> None:
        self._stamped: defaultdict[type, list[tuple[float, bytes]]] = defaultdict(list)
        self._more = asyncio.Event()

    async def read(self, reader: Reader) -> None:
        parts: list[Entry] = []
        while True:
            records, now = await reader.read(), time.perf_counter()
            for entry in (codec.decode(record.value) for record in records):
                parts = [*parts, entry] if entry.part else [entry]
                if entry.last and len(parts) == entry.part + 1:
                    for decision in codec.decode(b"".join(part.body for part in parts)).decisions:
                        self._stamped[codec.type_of(decision)].append((now, decision))
            self._more.set()

    async def time_of(self, kind: type, number: int) -> float:
        """The `perf_counter` at which so many decisions of this type were committed, once they are."""
        async with asyncio.timeout(WAIT_TIMEOUT):
            while len(self._stamped[kind]) < number:
                self._more.clear()
                await self._more.wait()
        return self._stamped[kind][number - 1][0]

    def all_of(self, kind: type[T]) -> list[T]:
        return [codec.decode(decision) for _, decision in self._stamped[kind]]


@asynccontextmanager
async def watching_commits(bus: Bus) -> AsyncIterator[Commits]:
    """Those from now on."""
    commits = Commits()
    async with await bus.reader(await bus.ends([journal_of(bus)])) as reader, running(commits.read(reader)):
        yield commits

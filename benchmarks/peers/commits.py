"""When each round of the journal came to be committed, as a reader of Kafka sees it."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from benchmarks.kafka_cell import WAIT_TIMEOUT
from paceline.events.bus.base import Bus, Reader
from paceline.events.codec import records as codec
from paceline.events.entries import Entry
from paceline.events.journal import StoredRound
from paceline.events.journal.reader import journal_of
from paceline.events.journal.stored import open_round
from tests.support.scripted import running

T = TypeVar("T")


class Commits:
    """Rounds are decoded only once they are asked about, and only in part, so watching takes little cpu."""

    def __init__(self) -> None:
        self._rounds: list[tuple[float, StoredRound]] = []
        self._stamped: defaultdict[type, list[tuple[float, Any]]] = defaultdict(list)
        self._rounds_seen: Counter[type] = Counter()
        self._more = asyncio.Event()

    async def read(self, reader: Reader) -> None:
        parts: list[Entry] = []
        while True:
            records, now = await reader.read(), time.perf_counter()
            for entry in (codec.decode(record.value) for record in records):
                parts = [*parts, entry] if entry.part else [entry]
                if entry.last and len(parts) == entry.part + 1:
                    self._rounds.append((now, open_round(parts)))
            self._more.set()

    def _of(self, kind: type) -> list[tuple[float, Any]]:
        for at, whole in self._rounds[self._rounds_seen[kind] :]:
            self._stamped[kind] += [(at, decision) for decision in whole.decisions([kind])]
        self._rounds_seen[kind] = len(self._rounds)
        return self._stamped[kind]

    async def time_of(self, kind: type, number: int) -> float:
        """The `perf_counter` at which so many decisions of this type were committed, once they are."""
        async with asyncio.timeout(WAIT_TIMEOUT):
            while len(self._of(kind)) < number:
                self._more.clear()
                await self._more.wait()
        return self._stamped[kind][number - 1][0]

    def all_of(self, kind: type[T]) -> list[T]:
        return [decision for _, decision in self._of(kind)]


@asynccontextmanager
async def watching_commits(bus: Bus) -> AsyncIterator[Commits]:
    """Those from now on."""
    commits = Commits()
    async with await bus.reader(await bus.ends([journal_of(bus)])) as reader, running(commits.read(reader)):
        yield commits

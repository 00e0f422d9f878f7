"""When each round of the journal came to be committed, as a reader of Kafka sees it."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from paceline.events import codec
from paceline.events.bus.base import Bus, Reader, Record
from paceline.events.decisions import Decision
from paceline.events.journal_format import Entry
from paceline.events.journal_reader import journal_of
from tests.support.scripted import running


class Commits:
    """Records are stamped as they come and decoded only later, so that watching takes little cpu from the cell."""

    def __init__(self) -> None:
        self._stamped: list[tuple[float, Record]] = []

    async def read(self, reader: Reader) -> None:
        while True:
            records, now = await reader.read(), time.perf_counter()
            self._stamped += [(now, record) for record in records]

    def decisions(self) -> Iterator[tuple[float, Decision]]:
        """Each with the `perf_counter` at which its round was whole."""
        parts: list[Entry] = []
        for when, record in self._stamped:
            entry: Entry = codec.decode(record.value)
            parts = [*parts, entry] if entry.part else [entry]
            if entry.last and len(parts) == entry.part + 1:
                body = codec.decode(b"".join(part.body for part in parts))
                yield from ((when, codec.decode(decision)) for decision in body.decisions)


@asynccontextmanager
async def watching_commits(bus: Bus) -> AsyncIterator[Commits]:
    """Those from now on."""
    commits = Commits()
    async with await bus.reader(await bus.ends([journal_of(bus)])) as reader, running(commits.read(reader)):
        yield commits

"""Where a journal is read from."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

from paceline.events.bus.base import Bus
from paceline.events.journal.archive import ArchiveBus
from paceline.local.buses import read_only_bus

T = TypeVar("T")


class Source(NamedTuple):
    """An archive if one is named, else a broker if one is, else the data folder's embedded log."""

    data: Path
    broker: str | None
    cell: str
    archive: Path | None = None

    @property
    def is_folder(self) -> bool:
        return self.archive is None and self.broker is None

    def open(self) -> AbstractAsyncContextManager[Bus]:
        return ArchiveBus(self.archive) if self.archive else read_only_bus(self.data, self.broker, self.cell)

    def read(self, reader: Callable[[Bus], Awaitable[T]]) -> T:
        """For callers with no event loop."""

        async def open_and_read() -> T:
            async with self.open() as bus:
                return await reader(bus)

        return asyncio.run(open_and_read())

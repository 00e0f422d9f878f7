"""Opening the bus that the flags name. Each kind is imported only if it is used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from paceline.events.bus.base import Bus
from paceline.events.bus.kafka_settings import KafkaSettings
from paceline.server.folder import DataFolder


async def open_bus(folder: DataFolder, broker: str | None, cell: str, *, read_only: bool = False) -> Bus:
    if broker is None:
        from paceline.events.bus.embedded import EmbeddedBus

        return await EmbeddedBus.open(folder.log, cell, read_only=read_only)
    from paceline.events.bus.kafka import KafkaBus

    return await KafkaBus.open(KafkaSettings.from_env(broker), cell, create=not read_only)


@asynccontextmanager
async def read_only_bus(data: Path, broker: str | None, cell: str) -> AsyncIterator[Bus]:
    """A bus for reading the journal. It changes nothing, and works with or without a running server."""
    folder = DataFolder(data)
    if broker is None:
        folder.check_has_journal()
    async with await open_bus(folder, broker, cell, read_only=True) as bus:
        yield bus

"""Reading topics, and writing journals without a leader."""

from paceline.events.bus.base import Bus, Record
from paceline.events.bus.topics import Partition


async def records_of(bus: Bus, topic: str, partition: int = 0) -> list[Record]:
    async with await bus.reader({Partition(topic, partition): 0}) as reader:
        return [record async for records in reader.read_to_end() for record in records]


async def values_of(bus: Bus, topic: str) -> list[bytes]:
    return [record.value for record in await records_of(bus, topic)]

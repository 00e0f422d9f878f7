"""Fetching a scheduler's latest checkpoint from the bus."""

import asyncio
from contextlib import suppress

from paceline.events.bus.base import Bus
from paceline.events.bus.topics import Partition
from paceline.events.errors import InputError
from paceline.events.journal import Position
from paceline.events.journal.checkpoints import Checkpoint, parse_checkpoint

# A leader that was replaced may still publish its last one, after its successor's first.
_TAIL = 32
PATIENCE = 6.0  # seconds


async def latest_checkpoint(bus: Bus, tip: Position) -> Checkpoint | None:
    """While a scheduler stands, this waits a little for one that reaches the tip. It may return an earlier one."""
    topic, found = Partition(bus.topics.checkpoints), list[Checkpoint]()

    def keep(value: bytes) -> None:
        with suppress(InputError):
            checkpoint = parse_checkpoint(value, topic.topic)
            if checkpoint.cell_id == tip.cell_id and checkpoint.is_signed():
                found.append(checkpoint)

    async with await bus.reader({topic: max(0, (await bus.ends([topic]))[topic] - _TAIL)}) as reader:
        async for records in reader.read_to_end():
            for record in records:
                keep(record.value)
        with suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE):
                while not any(each.seq >= tip.seq for each in found) and await bus.has_candidate():
                    for record in await reader.read(timeout=1):
                        keep(record.value)
    return max(found, key=lambda checkpoint: checkpoint.seq, default=None)

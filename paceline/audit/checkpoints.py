"""Fetching a scheduler's latest checkpoint from the bus."""

import asyncio
from contextlib import suppress

from paceline.events.bus.base import Bus, Record
from paceline.events.bus.topics import Partition
from paceline.events.checkpoints import Checkpoint, parse_checkpoint
from paceline.events.errors import InputError
from paceline.events.journal import Position

# A leader that was replaced may still publish its last one, after its successor's first.
_TAIL = 32
CHECKPOINT_TIMEOUT = 6.0  # seconds


async def latest_checkpoint(bus: Bus, tip: Position) -> Checkpoint | None:
    """If a scheduler runs, waits briefly for a checkpoint of the journal's last entry. May return an earlier one."""
    topic, found = Partition(bus.topics.checkpoints), list[Checkpoint]()

    def keep(records: list[Record]) -> None:
        for record in records:
            with suppress(InputError):
                checkpoint = parse_checkpoint(record.value, topic.topic)
                if checkpoint.cell_id == tip.cell_id and checkpoint.is_signed():
                    found.append(checkpoint)

    async with await bus.reader({topic: max(0, (await bus.ends([topic]))[topic] - _TAIL)}) as reader:
        async for records in reader.read_to_end():
            keep(records)
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECKPOINT_TIMEOUT):
                while not any(each.seq >= tip.seq for each in found) and await bus.has_candidate():
                    keep(await reader.read(timeout=1))
    return max(found, key=lambda checkpoint: checkpoint.seq, default=None)

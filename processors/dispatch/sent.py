"""How far earlier dispatchers came, read from the ends of the topics that they wrote.

A dispatcher that restarts, or is rebuilt from nothing, thus folds history without sending it all again.
"""

from contextlib import suppress

from paceline.events.bus.base import Bus, Record
from paceline.events.bus.topics import Partition
from paceline.events.codec import DecodeError, decode
from paceline.events.commands import Commands

ROUND_HEADER = "paceline-round"  # on an outcome: the journal's cell id, a space, and the round that caused it
TAIL = 32


class Sent:
    def __init__(self) -> None:
        self._whole: dict[tuple[Partition, str], int] = {}

    def covers(self, partition: Partition, cell: str, seq: int) -> bool:
        return seq <= self._whole.get((partition, cell), -1)

    def note(self, record: Record, cell: str, seq: int) -> None:
        key = Partition(record.topic, record.partition), cell
        self._whole[key] = max(seq, self._whole.get(key, -1))


async def already_sent(bus: Bus) -> Sent:
    topics, sent = bus.topics, Sent()
    ends = await bus.ends([*topics.partitions(topics.commands), Partition(topics.outcomes)])
    async with await bus.reader({partition: max(0, end - TAIL) for partition, end in ends.items()}) as reader:
        async for records in reader.read_to_end():
            for record in records:
                with suppress(DecodeError, ValueError):  # not ours, so it proves nothing
                    sent.note(record, *(_after_outcome if record.topic == topics.outcomes else _after_command)(record))
    return sent


def _after_command(record: Record) -> tuple[str, int]:
    commands = decode(record.value)
    if not isinstance(commands, Commands):
        raise DecodeError("not a Commands record")
    return commands.cell, commands.seq if commands.last else commands.seq - 1


def _after_outcome(record: Record) -> tuple[str, int]:
    """Nothing marks a round's last outcome, so only the rounds before it are known to be whole."""
    cell, seq = dict(record.headers).get(ROUND_HEADER, b"").decode().split()
    return cell, int(seq) - 1

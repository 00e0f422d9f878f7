"""Copying a journal to an archive, and from one into an empty cell. The entries' bytes stay as they are."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from pathlib import Path

from msgspec.structs import replace

from paceline.events import codec
from paceline.events.bus.archive import writing_archive
from paceline.events.bus.base import Bus, Message
from paceline.events.bus.topics import Topics
from paceline.events.commands import Commands
from paceline.events.decisions import SettingsChanged
from paceline.events.errors import PacelineError
from paceline.events.inputs import EpochStarted, Input, Skipped
from paceline.events.journal import Position, Round
from paceline.events.journal_reader import START, Progress, RoundAssembler, holds, journal_of
from paceline.events.journal_writer import Chain
from paceline.events.specs import Settings
from paceline.projections.moment import PRESENT, Moment, check_within

RESTORE = "restore"  # the leader and the engine of the round that a restore adds
_BYTES_A_COMMIT = 4 << 20


async def _checked(bus: Bus, until: Moment, progress: Progress | None) -> AsyncGenerator[tuple[Round, list[bytes]]]:
    """Whole rounds, each with its entries and those of any void round before it."""
    assembler, journal, began = RoundAssembler(), journal_of(bus), None
    entries: list[bytes] = []
    async with await bus.reader({journal: 0}) as reader, aclosing(reader.read_to_end(200)) as batches:
        total = (await reader.ends())[journal]
        async for records in batches:
            for record in records:
                entries.append(record.value)
                if (whole := assembler.feed(record.offset, record.value)) is None:
                    continue
                began = whole.time if began is None else began
                if until.precedes(whole.seq, whole.time):
                    check_within(until, began, whole.seq)
                    return
                yield whole, entries
                if until.precedes(whole.position.seq + 1, 0):
                    return
                entries = []
            if progress:
                progress(min(assembler.tip.offset, total), total)
    check_within(until, began, assembler.tip.seq)


async def write_archive(bus: Bus, file: Path, until: Moment = PRESENT, progress: Progress | None = None) -> Position:
    tip = START
    with writing_archive(file) as archive:
        async with aclosing(_checked(bus, until, progress)) as rounds:
            async for whole, entries in rounds:
                tip = whole.position
                for entry in entries:
                    archive.add(entry)
    return tip


async def survey(archive: Bus, until: Moment, progress: Progress | None = None) -> tuple[Position, Settings]:
    """Check all that is to be restored, before anything is written."""
    tip, settings = START, Settings()
    async with aclosing(_checked(archive, until, progress)) as rounds:
        async for whole, _ in rounds:
            tip = whole.position
            settings = next((d.settings for d in reversed(whole.decisions) if isinstance(d, SettingsChanged)), settings)
    if not tip.seq:
        raise PacelineError("The archive holds no entry, so there is nothing to restore.")
    return tip, settings


async def restore(archive: Bus, tip: Position, settings: Settings, bus: Bus, progress: Progress | None = None) -> None:
    """A restore that was interrupted carries on from where it stopped."""
    if await bus.has_candidate():
        raise PacelineError(f"A scheduler is running on the cell {bus.topics.cell}. Restore into a new cell.")
    done = await _restored_so_far(archive, tip, bus)
    async with await bus.candidate(RESTORE) as candidate:
        await candidate.elected()
        async with await candidate.fence() as writer:
            await bus.publish_many(_commands_are_sent(bus.topics, tip, settings))
            batch, size = list[bytes](), 0
            async with aclosing(_checked(archive, Moment(seq=tip.seq), progress)) as rounds:
                async for whole, entries in rounds:
                    if whole.seq > done:
                        batch += entries
                        size += sum(map(len, entries))
                    if size >= _BYTES_A_COMMIT:
                        await writer.append(batch)
                        batch, size = [], 0
            if batch := batch + _start_inputs_anew(bus.topics, tip):
                await writer.append(batch)


async def _restored_so_far(archive: Bus, tip: Position, bus: Bus) -> int:
    reached = START
    async with aclosing(_checked(bus, PRESENT, None)) as rounds:
        async for whole, _ in rounds:
            reached = whole.position
            if reached.cell_id != tip.cell_id or reached.seq >= tip.seq:
                break
    if reached.seq >= tip.seq or not await holds(archive, replace(reached, offset=reached.seq)):
        raise PacelineError(
            f"The cell {bus.topics.cell} there already has a journal. Restore into a new folder or a new --cell."
        )
    return reached.seq


def _commands_are_sent(topics: Topics, tip: Position, settings: Settings) -> list[Message]:
    """Without this mark the dispatcher would send the whole history to the nodes, to be run again."""
    mark = codec.encode(Commands(cell=tip.cell_id, seq=tip.seq, heartbeat_interval=settings.heartbeat_interval))
    return [Message(topic, mark, partition=number) for topic, number in topics.partitions(topics.commands)]


def _start_inputs_anew(topics: Topics, tip: Position) -> list[bytes]:
    """The journal's input offsets are of the old bus. A leader that resumed from them here would skip requests."""
    note = Skipped(reason="The journal was restored, so this topic is read from its start.")
    places = (key.partition("/") for key, start in tip.consumed.items() if start and key.startswith(f"{topics.cell}."))
    resets = [Input(note, RESTORE, topic, int(partition or 0), offset=-1) for topic, _, partition in places]
    marker = Input(EpochStarted(leader=RESTORE))
    return Chain(tip, tip.cell_id, engine=RESTORE).seal(tip.time, [marker, *resets], []) if resets else []

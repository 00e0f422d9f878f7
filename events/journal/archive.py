"""A journal in one file, read as a bus whose other topics are empty. docs/audit.md gives the format."""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn

from paceline.events.bus.base import MAX_RECORD_BYTES, Bus, BusError, Candidate, LocalReader, Message, Reader, Record
from paceline.events.bus.topics import Partition, Topics
from paceline.events.errors import InputError
from paceline.events.files import replacing
from paceline.events.journal import JournalError

MAGIC = b"paceline archive 1\n"
BLOCK_BYTES = 256 * 1024  # before compression; damage costs at most the block that it is in, and those after it
_HEAD = struct.Struct(">III")  # a block's entries, its stored size, and the CRC-32 of those two numbers
_LENGTH = struct.Struct(">I")
_LARGEST_BLOCK = BLOCK_BYTES + MAX_RECORD_BYTES + _LENGTH.size


class ArchiveDamagedError(JournalError):
    """The archive is sound up to the entry before `seq`."""

    def __init__(self, file: Path, good: int, problem: str) -> None:
        last = f"The last good entry is {good}." if good else "No entry is good."
        super().__init__(good + 1, f"cannot be read: {file} {problem}. {last}")


class _Block(NamedTuple):
    first: int  # the offset of its first entry
    entries: int
    at: int
    size: int


def _head(entries: int, size: int) -> bytes:
    return _HEAD.pack(entries, size, zlib.crc32(struct.pack(">II", entries, size)))


class ArchiveWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._block, self._in_block = bytearray(), 0
        stream.write(MAGIC)

    def add(self, entry: bytes) -> None:
        self._block += _LENGTH.pack(len(entry)) + entry
        self._in_block += 1
        if len(self._block) >= BLOCK_BYTES:
            self._flush()

    def finish(self) -> None:
        self._flush()
        self._stream.write(_head(0, 0))

    def _flush(self) -> None:
        if self._in_block:
            packed = zlib.compress(self._block, 3)
            self._stream.write(_head(self._in_block, len(packed)) + packed)
            self._block, self._in_block = bytearray(), 0


@contextmanager
def writing_archive(file: Path) -> Iterator[ArchiveWriter]:
    """The file appears whole or not at all, and never in place of another."""
    if file.exists():
        raise InputError(f"{file} already exists. An archive is never overwritten: name another file.")
    if not file.parent.is_dir():
        raise InputError(f"{file} cannot be written: there is no folder {file.parent}.")
    with replacing(file, 0o600) as stream:
        yield (writer := ArchiveWriter(stream))
        writer.finish()


class ArchiveBus(Bus):
    """An entry's offset is its `seq` less one. Damage is raised once all before it has been read."""

    def __init__(self, file: Path) -> None:
        self.topics = Topics()
        self._file = file
        self._stream = file.open("rb")
        self._blocks: list[_Block] = []
        self._entries = 0
        if (magic := self._stream.read(len(MAGIC))) != MAGIC:
            self._stream.close()
            if magic.startswith(MAGIC[:-2]) and len(magic) == len(MAGIC):
                raise InputError(f"{file} is an archive of a format that this Paceline does not read. Upgrade.")
            raise InputError(f"{file} is not a Paceline archive: it does not begin as `paceline archive` begins one.")
        self._flaw = self._find_blocks()

    def _find_blocks(self) -> str | None:
        at, end = len(MAGIC), os.fstat(self._stream.fileno()).st_size
        while len(head := os.pread(self._stream.fileno(), _HEAD.size, at)) == _HEAD.size:
            entries, size, _ = _HEAD.unpack(head)
            if head != _head(entries, size):
                return f"is damaged at byte {at}"
            at += _HEAD.size
            if not entries:
                return f"goes on after its end, at byte {at}" if at < end else None
            if at + size > end:
                break
            self._blocks.append(_Block(self._entries, entries, at, size))
            self._entries, at = self._entries + entries, at + size
        return f"is cut short at byte {end}"

    def end(self, partition: Partition) -> int:
        return self._entries + (self._flaw is not None) if partition.topic == self.topics.journal else 0

    def records_from(self, offset: int) -> list[Record]:
        """The rest of the block that holds this offset."""
        if offset >= self._entries:
            raise ArchiveDamagedError(self._file, self._entries, self._flaw or "ends there")
        block = self._blocks[bisect_right(self._blocks, offset, key=lambda block: block.first) - 1]
        try:
            entries = _unpack(os.pread(self._stream.fileno(), block.size, block.at), block.entries)
        except (zlib.error, struct.error):
            problem = f"is damaged between bytes {block.at} and {block.at + block.size}"
            raise ArchiveDamagedError(self._file, block.first, problem) from None
        topic = self.topics.journal
        return [Record(topic, 0, at, entry) for at, entry in enumerate(entries[offset - block.first :], offset)]

    async def reader(self, starts: Mapping[Partition, int]) -> Reader:
        return _ArchiveReader(self, starts)

    async def ends(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        return {partition: self.end(partition) for partition in partitions}

    async def publish_many(self, messages: Sequence[Message]) -> list[int]:
        self._refuse()

    async def candidate(self, name: str) -> Candidate:
        self._refuse()

    async def has_candidate(self) -> bool:
        return False

    async def close(self) -> None:
        self._stream.close()

    def _refuse(self) -> NoReturn:
        raise BusError(f"{self._file} is an archive, which is only read. `paceline restore` makes a cell of it.")


def _unpack(packed: bytes, count: int) -> list[bytes]:
    inflater = zlib.decompressobj()
    data, at, entries = inflater.decompress(packed, _LARGEST_BLOCK), 0, []
    for _ in range(count):
        start = at + _LENGTH.size
        at = start + _LENGTH.unpack_from(data, at)[0]
        entries.append(data[start:at])
    if not inflater.eof or at != len(data):
        raise zlib.error("the block is not as long as its entries")
    return entries


class _ArchiveReader(LocalReader):
    def __init__(self, bus: ArchiveBus, starts: Mapping[Partition, int]) -> None:
        super().__init__(starts, bus.end)
        self._bus = bus
        self._ahead: list[Record] = []

    async def read(self, timeout: float | None = None, limit: int = 1000) -> list[Record]:
        """An archive never grows, so this does not wait."""
        for partition, position in self._positions.items():
            if position < self._bus.end(partition):
                ahead = self._ahead or self._bus.records_from(position)
                records, self._ahead = ahead[:limit], ahead[limit:]
                self._positions[partition] += len(records)
                return records
        return []

"""How the embedded bus lays its partitions out in RocksDB.

A record's key is its topic, a zero byte, its partition and its offset, all big-endian. Each partition's end
has a key of its own, since trimming can remove every record.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from rocksdict import AccessType, DBRecoveryMode, Options, Rdict, WriteBatch, WriteOptions

from paceline.events.bus.base import BusError, Headers, Message, Record
from paceline.events.bus.rocks import rocks_options
from paceline.events.bus.topics import Partition, Topics

_MAX_READ_BYTES = 16 << 20
_READ_ONLY_ATTEMPTS = 5

_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(tuple[int, bytes | None, Headers, bytes]).decode


def _prefix(partition: Partition) -> bytes:
    return partition.topic.encode() + b"\0" + partition.number.to_bytes(4)


def record_key(partition: Partition, offset: int) -> bytes:
    return _prefix(partition) + offset.to_bytes(8)


def _end_key(partition: Partition) -> bytes:
    return b"\0" + _prefix(partition)


def _options() -> Options:
    """By default RocksDB takes damage in its write-ahead file for the end, and silently drops all that follows."""
    options = rocks_options()
    options.set_wal_recovery_mode(DBRecoveryMode.tolerate_corrupted_tail_records())
    return options


def _open_to_write(folder: Path) -> Rdict:
    if not (folder / "CURRENT").exists() and any(folder.glob("*.sst")):  # RocksDB would start afresh, and delete them
        raise BusError(f"Cannot open the log in {folder}: it has data, but its file CURRENT is missing.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return Rdict(str(folder), _options())
    except Exception as error:  # rocksdict raises nothing narrower
        if "LOCK" in str(error):
            raise BusError(
                f"The log in {folder} is in use by a running server. Stop it, or use another folder."
            ) from None
        raise BusError(f"Cannot open the log in {folder}: {error}") from error


def _open_to_read(folder: Path) -> Rdict:
    if not (folder / "CURRENT").is_file():
        raise BusError(f"There is no log in {folder}.")
    attempts = _READ_ONLY_ATTEMPTS
    while True:
        try:
            return Rdict(str(folder), _options(), access_type=AccessType.read_only())
        except Exception as error:  # a running server may have compacted away a file that was about to be opened
            if not (attempts := attempts - 1):
                raise BusError(f"Cannot read the log in {folder}: {error}") from error


class EmbeddedLog:
    """Appends, reads and trims. A record can be read only once its append has returned."""

    def __init__(self, folder: Path, topics: Topics, read_only: bool) -> None:
        self.folder = folder
        self.read_only = read_only
        self._db = _open_to_read(folder) if read_only else _open_to_write(folder)
        self._synced = WriteOptions()
        self._synced.sync = True
        partitions = [partition for spec in topics.specs() for partition in topics.partitions(spec.name)]
        with self._failing_to("read"):
            self._ends = {
                partition: int.from_bytes(self._db.get(_end_key(partition)) or b"") for partition in partitions
            }
            other_cell = None if any(self._ends.values()) else self._any_cell()
        if other_cell:
            self.close()
            raise BusError(f"The log in {folder} belongs to the cell {other_cell}, not {topics.cell}.")

    def _any_cell(self) -> str | None:
        cursor = self._db.iter()
        cursor.seek_to_first()
        return bytes(cursor.key())[1:].split(b".")[0].decode() if cursor.valid() else None

    @contextmanager
    def _failing_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise BusError(f"Cannot {action} the log in {self.folder}: {error}") from error

    def end(self, partition: Partition) -> int:
        if partition not in self._ends:
            raise BusError(f"The log has no partition {partition.number} of {partition.topic}.")
        return self._ends[partition]

    async def append(self, messages: Sequence[Message]) -> list[int]:
        """Write all of the messages or none. One call at a time."""
        now = time.time_ns() // 1_000_000
        batch = WriteBatch(raw_mode=True)
        ends: dict[Partition, int] = {}
        offsets = []
        with self._failing_to("write"):
            for message in messages:
                partition = Partition(message.topic, message.partition)
                offset = ends.get(partition, self._ends[partition])
                batch.put(record_key(partition, offset), _pack((now, message.key, message.headers, message.value)))
                ends[partition] = offset + 1
                offsets.append(offset)
            for partition, end in ends.items():
                batch.put(_end_key(partition), end.to_bytes(8))
            await asyncio.to_thread(self._db.write, batch, self._synced)
        self._ends.update(ends)
        return offsets

    def read(self, partition: Partition, start: int, limit: int) -> list[Record]:
        stop = record_key(partition, self._ends[partition])
        records: list[Record] = []
        size = 0
        with self._failing_to(f"read {partition.topic} past offset {start} of"):
            cursor = self._db.iter()
            cursor.seek(record_key(partition, start))
            while cursor.valid() and len(records) < limit and size < _MAX_READ_BYTES and (key := cursor.key()) < stop:
                stored = cursor.value()
                records.append(_record(partition, int.from_bytes(key[-8:]), stored))
                size += len(stored)
                cursor.next()
            if not records:  # a damaged block is reported once all before it has been handed out
                cursor.status()
        return records

    def drop_older(self, partition: Partition, time_ms: int) -> None:
        def is_recent(offset: int) -> bool:
            found = self.read(partition, offset, 1)
            return not found or found[0].time >= time_ms

        if keep_from := bisect_left(range(self._ends[partition]), True, key=is_recent):
            with self._failing_to("trim"):
                self._db.delete_range(record_key(partition, 0), record_key(partition, keep_from))

    def close(self) -> None:
        """All that was acknowledged is synced already. An error here only repeats an earlier one, and would hide it."""
        with suppress(Exception):
            self._db.close()


def _record(partition: Partition, offset: int, stored: bytes) -> Record:
    try:
        time_ms, key, headers, value = _unpack(stored)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        return Record(*partition, offset, b"", damage=str(error))
    return Record(*partition, offset, value, key, headers, time_ms)

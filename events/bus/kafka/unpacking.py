"""A bound on what compressed batches unpack to.

A broker limits a batch's size only as it is sent, and a megabyte of zstd can stand for gigabytes. aiokafka has no
setting for this, so `KafkaBus` replaces its decoders. Outside `bounded_unpacking` they have no bound.
"""

import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import cramjam
from aiokafka import codec

from paceline.events.limits import MAX_UNPACKED_BYTES

_FIRST_GUESS = 1 << 18

_room: ContextVar[int | None] = ContextVar("room", default=None)
_refused = b""  # a reader meets a batch once for each of its records, and need not unpack it again


class BatchTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"its batch is damaged, or unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes")


@contextmanager
def bounded_unpacking() -> Iterator[None]:
    """All batches that this task unpacks in the block share one allowance."""
    token = _room.set(MAX_UNPACKED_BYTES)
    try:
        yield
    finally:
        _room.reset(token)


def _gunzip(packed: bytes, most: int) -> bytes | None:
    with gzip.GzipFile(fileobj=io.BytesIO(packed)) as stream:
        data = stream.read(min(_FIRST_GUESS, most + 1))
        return data + stream.read(most + 1 - len(data)) if len(data) == _FIRST_GUESS else data


def _into_buffer(library: Any) -> Callable[[bytes, int], bytes | None]:
    """These fail alike on damage and on a buffer that is too small."""

    def unpack(packed: bytes, most: int) -> bytes | None:
        for size in sorted({min(guess, most) for guess in (_FIRST_GUESS, 16 * _FIRST_GUESS, most)}):
            buffer = bytearray(size)
            try:
                return bytes(memoryview(buffer)[: library.decompress_into(packed, buffer)])
            except cramjam.DecompressionError:
                continue
        return None

    return unpack


def _bounded(plain: Callable[[Any], bytes], unpack: Callable[[bytes, int], bytes | None]) -> Callable[[Any], bytes]:
    def decode(payload: Any) -> bytes:
        global _refused
        if (room := _room.get()) is None:
            return plain(payload)
        if (packed := bytes(payload)) == _refused:
            raise BatchTooLargeError
        data = unpack(packed, room)
        if data is None or len(data) > room:
            _refused = packed if room == MAX_UNPACKED_BYTES else _refused
            raise BatchTooLargeError
        _room.set(room - len(data))
        return data

    return decode


BOUNDED_DECODERS = {
    "gzip_decode": _bounded(codec.gzip_decode, _gunzip),
    "lz4_decode": _bounded(codec.lz4_decode, _into_buffer(cramjam.lz4)),
    "zstd_decode": _bounded(codec.zstd_decode, _into_buffer(cramjam.zstd)),
    # Snappy cannot pack more than about 21 to 1, so it is enough to count it.
    "snappy_decode": _bounded(codec.snappy_decode, lambda packed, most: codec.snappy_decode(packed)),
}

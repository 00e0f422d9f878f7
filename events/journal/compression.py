"""Zstandard, with a bound on what a reader unpacks. The writer stores as it is what would exceed that bound."""

import cramjam

from paceline.events.codec.framing import DecodeError

MAGIC = b"\x28\xb5\x2f\xfd"
ALWAYS_UNPACKED = 8 << 20  # bytes; a larger round may be at most MOST_GROWTH times its stored size
MOST_GROWTH = 64
_LEVEL = 1


def compress(data: bytes) -> bytes:
    packed = bytes(cramjam.zstd.compress(data, level=_LEVEL)) if data else data
    is_readable = len(packed) < len(data) == _stated_size(packed) <= _bound(packed)
    return packed if is_readable else data


def decompress(stored: bytes) -> bytes:
    if not stored.startswith(MAGIC):
        return stored
    if (size := _stated_size(stored)) > _bound(stored):
        raise DecodeError(f"{len(stored):,} bytes that unpack to {size:,}, where the limit is {_bound(stored):,}")
    data = bytearray(size)
    try:
        if cramjam.zstd.decompress_into(stored, data) == size:
            return bytes(data)
    except cramjam.DecompressionError:
        pass
    raise DecodeError("a damaged Zstandard frame")


def _bound(packed: bytes) -> int:
    return max(ALWAYS_UNPACKED, MOST_GROWTH * len(packed))


def _stated_size(frame: bytes) -> int:
    """Frame_Content_Size, as RFC 8878 lays it out in a frame with no dictionary. 0 if the frame states none."""
    descriptor = int.from_bytes(frame[4:5])
    is_single_segment = descriptor >> 5 & 1
    start, width = 6 - is_single_segment, (is_single_segment, 2, 4, 8)[descriptor >> 6]
    return int.from_bytes(frame[start : start + width], "little") + 256 * (width == 2)

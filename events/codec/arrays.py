"""Avro arrays. Most columns hold one or two values, and a call of fastavro costs ten times what those do by hand."""

from collections.abc import Sequence
from io import BytesIO
from typing import Any

from fastavro import parse_schema, schemaless_reader, schemaless_writer

LOWEST, HIGHEST = -(1 << 63), (1 << 63) - 1

_NONE, _ONE, _TWO = b"\0", b"\2", b"\4"  # how an array of so many items begins; the first is also how each ends
_BYTES = [bytes([number]) for number in range(128)]


class Array:
    def __init__(self, items: Any) -> None:
        self.schema = {"type": "array", "items": items}
        # fastavro parses any other type of schema again at each call. A record of one field has that field's bytes.
        self._parsed = parse_schema({"type": "record", "name": "A", "fields": [{"name": "all", "type": self.schema}]})

    def write(self, out: BytesIO, values: Sequence[Any]) -> None:
        schemaless_writer(out, self._parsed, {"all": values})

    def read(self, data: BytesIO) -> list[Any]:
        record: Any = schemaless_reader(data, self._parsed)
        values: list[Any] = record["all"]
        return values


class Longs(Array):
    def __init__(self) -> None:
        super().__init__("long")

    def write(self, out: BytesIO, values: Sequence[int]) -> None:
        if len(values) == 1:
            out.write(_ONE + _long(values[0]) + _NONE)
        elif len(values) == 2:
            out.write(_TWO + _long(values[0]) + _long(values[1]) + _NONE)
        else:
            super().write(out, values)

    def read(self, data: BytesIO) -> list[int]:
        start = data.tell()
        if (count := data.read(1)) in (_ONE, _TWO):
            values = [_read_long(data)] if count == _ONE else [_read_long(data), _read_long(data)]
            if data.read(1) == _NONE:
                return values
        data.seek(start)
        return super().read(data)


class Strings(Array):
    def __init__(self) -> None:
        super().__init__("string")

    def write(self, out: BytesIO, values: Sequence[str]) -> None:
        if len(values) == 1:
            text = values[0].encode()
            out.write(_ONE + _long(len(text)) + text + _NONE)
        else:
            super().write(out, values)

    def read(self, data: BytesIO) -> list[str]:
        start = data.tell()
        if data.read(1) == _ONE:
            text = data.read(_read_long(data))
            if data.read(1) == _NONE:
                return [text.decode()]
        data.seek(start)
        return super().read(data)


def write_bytes(out: BytesIO, value: bytes) -> None:
    out.write(_long(len(value)) + value)


def read_bytes(data: BytesIO) -> bytes:
    size = _read_long(data)
    if len(value := data.read(size)) != size:
        raise EOFError("it ends too soon")
    return value


def _long(number: int) -> bytes:
    if 0 <= number < 64:
        return _BYTES[2 * number]
    if not LOWEST <= number <= HIGHEST:
        raise OverflowError("an integer does not fit in 64 bits")
    rest, found = int(number) << 1 ^ int(number) >> 63, bytearray()
    while rest > 127:
        found.append(rest & 127 | 128)
        rest >>= 7
    return bytes(found) + _BYTES[rest]


def _read_long(data: BytesIO) -> int:
    byte = data.read(1)[0]
    zigzag, shift = byte & 127, 7
    while byte > 127:
        byte = data.read(1)[0]
        zigzag, shift = zigzag | (byte & 127) << shift, shift + 7
        if zigzag >> 64 or shift > 70:
            raise OverflowError("an integer does not fit in 64 bits")
    return zigzag >> 1 ^ -(zigzag & 1)


LONGS, STRINGS = Longs(), Strings()

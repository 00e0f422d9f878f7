"""Strict JSON, for files and requests alike."""

import json
from typing import Any

import msgspec

from paceline.events.fields import quote


class DuplicateKeyError(ValueError):
    """An object names one key twice, so that one value would be lost."""


def number_as_written(written: str) -> float | str:
    """A float, unless that would lose its spelling: 3.10 may be a version. Numeric keys accept the text."""
    value = float(written)
    return value if repr(value) == written else written


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries = dict(pairs)
    if len(entries) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                raise DuplicateKeyError(f"the key {quote(key)} appears twice")
            seen.add(key)
    return entries


# NaN and Infinity are not JSON. As text, they are refused by whichever key expects a number, which names the place.
DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=number_as_written, parse_constant=str)

_decode_quickly = msgspec.json.Decoder(float_hook=number_as_written).decode


def decode_json(raw: bytes) -> Any:
    """What `DECODER` gives for these bytes, and with its errors.

    msgspec is several times faster, but passes over a repeated key. Each key has one colon, so none was lost if the
    document has as many when it is written out again. An escaped colon would upset that count.
    """
    try:
        document = _decode_quickly(raw)
        if msgspec.json.encode(document).count(b":") == raw.count(b":") and b"\\u003" not in raw:
            return document
    except (ValueError, RecursionError):
        pass
    return DECODER.decode(raw.decode("utf-8-sig"))

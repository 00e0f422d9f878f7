"""Hides secret values in a stream of output, however the stream is cut into reads."""

import re
from collections.abc import Iterable

MASK = b"***"
SHORTEST_MASKED = 4  # a shorter value would blot out ordinary output, and be guessed from where it did
_LEAD = 16


class Masker:
    """Output that could be the start of a value waits until what follows shows whether it is."""

    def __init__(self, values: Iterable[bytes]) -> None:
        stripped = {value.strip() for value in values}
        self._values = sorted((value for value in stripped if len(value) >= SHORTEST_MASKED), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._values)) or b"(?!)")
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        text = self._held + data
        doubtful = self._first_doubtful(text, 0)
        pieces, done = [], 0
        for match in self._pattern.finditer(text):
            if match.start() >= doubtful:
                break
            pieces += [text[done : match.start()], MASK]
            done = match.end()
            if done > doubtful:
                doubtful = self._first_doubtful(text, done)
        self._held = text[doubtful:]
        return b"".join(pieces) + text[done:doubtful]

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held)

    def _first_doubtful(self, text: bytes, start: int) -> int:
        return min((_unfinished(value, text, start) for value in self._values), default=len(text))


def _unfinished(value: bytes, text: bytes, start: int) -> int:
    """Where the longest end of the text begins that is a part of the value's beginning."""
    position = max(start, len(text) - len(value) + 1)
    while (found := text.find(value[:_LEAD], position)) >= 0:
        if value.startswith(memoryview(text)[found:]):
            return found
        position = found + 1
    ends = range(max(position, len(text) - _LEAD + 1), len(text))
    return next((end for end in ends if value.startswith(text[end:])), len(text))

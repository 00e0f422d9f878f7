"""What a table and its writer are."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Protocol

Row = tuple[Any, ...]


class Column(NamedTuple):
    """A `time` is given in microseconds since 1970. Any value may be None."""

    name: str
    kind: Literal["text", "integer", "number", "flag", "time"]


class TableWriter(Protocol):
    def write(self, rows: Sequence[Row]) -> None: ...

    def close(self) -> None:
        """Finish the table. The stream stays open."""

"""What a table and its writer are."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

Row = tuple[Any, ...]
Write = Callable[[Sequence[Row]], object]


class Column(NamedTuple):
    """A `time` is given in microseconds since 1970. Any value may be None."""

    name: str
    kind: Literal["text", "integer", "number", "flag", "time"]

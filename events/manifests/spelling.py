"""Keys that have a second spelling, as Kubernetes writes them or for short."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from paceline.events.fields import FieldError, mapping


@contextmanager
def respelled(value: object, aliases: Mapping[str, str]) -> Iterator[dict[Any, Any]]:
    """The mapping under our own keys. An error from the block names the key as it was written."""
    written = mapping(value)
    if aliases.keys().isdisjoint(written):
        yield written
        return
    spelling: dict[Any, Any] = {}
    for key in written:
        first = spelling.setdefault(aliases.get(key, key), key)
        if first != key:
            raise FieldError(f"means the same as {first}. Give only one of them.", key)
    try:
        yield {ours: written[theirs] for ours, theirs in spelling.items()}
    except FieldError as error:
        if error.path:
            error.path = (spelling.get(error.path[0], error.path[0]), *error.path[1:])
        raise

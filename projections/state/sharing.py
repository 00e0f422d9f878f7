"""Values that many jobs would otherwise each have a copy of."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

import msgspec

from paceline.events.decisions import Reason
from paceline.events.specs import Resources

REMEMBERED = 1 << 16  # of each kind
LARGEST_REMEMBERED = 128  # bytes


class _Empty(dict[Any, Any]):
    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("EMPTY is shared, so give the job a dict of its own before adding to it")

    __setitem__ = __ior__ = setdefault = update = _refuse  # type: ignore[assignment]


# Stands for each of a job's dicts while it has nothing in it. Add with `job.x = job.x or {}` first.
EMPTY: dict[Any, Any] = _Empty()

_reasons: dict[tuple[object, ...], Reason] = {}
_resources: dict[bytes, tuple[Resources, ...]] = {}
_key_of = msgspec.msgpack.Encoder().encode


@lru_cache(2 * REMEMBERED)
def shared_name(name: str) -> str:
    """Of a node or a user."""
    return name


@lru_cache(1 << 12)
def shared_number(number: int) -> int:
    """A time or a round, which jobs that follow each other tend to have in common."""
    return number


def shared_resources(by_group: Sequence[Resources]) -> tuple[Resources, ...]:
    shared = _resources.get(key := _key_of(by_group))
    if shared is None:
        if len(_resources) >= REMEMBERED:
            _resources.clear()
        shared = tuple(by_group)
        if len(key) <= LARGEST_REMEMBERED:
            _resources[key] = shared
    return shared


def shared_reason(reason: Reason) -> Reason:
    if len(reason.text) > 2 * LARGEST_REMEMBERED:
        return reason
    if len(_reasons) >= REMEMBERED:
        _reasons.clear()
    return _reasons.setdefault((reason.code, reason.text, reason.claimant, *reason.numbers.items()), reason)

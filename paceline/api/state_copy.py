"""A copy of the live state, for work that is too long for the event loop, which goes on folding meanwhile."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

import msgspec

from paceline.projections.state import Job, Node, Pool, State

T = TypeVar("T")

_DECODED_AT_A_TIME = 500  # a decoder holds the interpreter until it returns
_encode = msgspec.msgpack.Encoder().encode


def pack_state(state: State) -> Callable[[], State]:
    """Packs the state, which is quick and must be done on the loop. The function returned unpacks it in any thread."""
    cell = msgspec.structs.replace(state.cell)
    jobs, nodes, pools = (_packed(each.values()) for each in (state.jobs, state.nodes, state.pools))
    return lambda: State.restore(cell, _unpacked(jobs, Job), _unpacked(nodes, Node), _unpacked(pools, Pool))


def _packed(entities: Iterable[object]) -> list[bytes]:
    remaining = iter(entities)
    return [_encode(some) for some in iter(lambda: list(islice(remaining, _DECODED_AT_A_TIME)), [])]


def _unpacked(parts: list[bytes], kind: type[T]) -> list[T]:
    decode = msgspec.msgpack.Decoder(list[kind]).decode  # type: ignore[valid-type]
    return [entity for part in parts for entity in decode(part)]

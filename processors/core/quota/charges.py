"""What a job waits for or has kept for it, packed so that it is small to keep and a kernel can book many at once.

A charge is a series of terms, all in floats: a pool's row, a bit for each usage row, a width, and that many amounts.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from struct import Struct

import numpy as np

from paceline.processors.core.base.arrays import Floats
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.quota.share_kernels import USAGE_ROWS

_FLOAT = 8  # bytes


def term(pool: int, rows: int, amounts: Sequence[float]) -> bytes:
    return _shared(_packer(width := len(amounts))(pool, rows, width, *amounts))


@lru_cache(1 << 14)
def _shared(packed: bytes) -> bytes:
    """So that like jobs of a pool keep one copy."""
    return packed


@cache
def _packer(width: int) -> Callable[..., bytes]:
    return Struct(f"{3 + width}d").pack


def book(usage: Floats, charged: bytes, refunded: bytes) -> None:
    _book(usage, np.frombuffer(refunded + charged), len(refunded) // _FLOAT, True)


def difference(charged: bytes, refunded: bytes, width: int) -> Floats:
    """By usage row, whatever the pool."""
    change = np.zeros((1, USAGE_ROWS, width))
    _book(change, np.frombuffer(refunded + charged), len(refunded) // _FLOAT, False)
    amounts: Floats = change[0]
    return amounts


@kernel
def _book(usage: Floats, terms: Floats, refunded: int, by_pool: bool) -> None:
    at = 0
    while at < len(terms):
        pool, rows, width = int(terms[at]) * by_pool, int(terms[at + 1]), int(terms[at + 2])
        for row in range(USAGE_ROWS):
            if rows >> row & 1:
                for column in range(width):
                    usage[pool, row, column] += (-1 if at < refunded else 1) * terms[at + 3 + column]
        at += 3 + width

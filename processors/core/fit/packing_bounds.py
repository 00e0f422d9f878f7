"""Bounds that show cheaply that items cannot be packed into bins.

Give each size of item a weight. If the items weigh more than all the bins can take, there is no packing.
"""

from itertools import product
from math import gcd
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import MANY, Ints

ROUNDED_SIZES = 8  # for each dimension
MAX_WEIGHINGS = 32  # beside the dimensions and the single sizes
MAX_LISTED = 50_000  # patterns, of all bins together


class Supply(NamedTuple):
    weights: Ints  # a row for each size, and a column for each way to weigh
    by_bin: Ints  # at most how much weight each bin can take


def with_roundings(needs: Ints, free: Ints) -> tuple[Ints, Ints]:
    """Add dimensions that count in whole items. They show that 15 cores hold only one of 8 and 10, for example."""
    rounded = [
        (needs[:, column] // size, free[:, column] // size)
        for column, amounts in enumerate(needs.T.tolist())
        for size in sorted(set(amounts) - {0})[-ROUNDED_SIZES:]
    ]
    return np.column_stack([needs, *(each for each, _ in rounded)]), np.column_stack([free, *(f for _, f in rounded)])


def rough_supply(needs: Ints, free: Ints, most: Ints) -> Supply:
    """Weigh by each dimension and by small whole numbers, as if a bin could be filled to the brim."""
    sizes, rounded = len(needs), with_roundings(needs, free)
    levels = max(count for count in range(1, MAX_WEIGHINGS + 1) if count**sizes <= MAX_WEIGHINGS)
    mixes = [each for each in product(range(levels), repeat=sizes) if gcd(*each) == 1]
    small = np.vstack([np.eye(sizes, dtype=np.int64), np.ones(sizes, np.int64), *mixes]).T
    weights = np.hstack([rounded[0], small])
    by_bin = np.hstack([np.minimum(rounded[1], most @ rounded[0]), most @ small])
    distinct = list({column.tobytes(): index for index, column in reversed(list(enumerate(weights.T)))}.values())
    return Supply(weights[:, distinct], by_bin[:, distinct])


def close_supply(needs: Ints, free: Ints, most: Ints, rough: Supply) -> Supply:
    """List the patterns of the bins that have fewest, and give each the weight of its heaviest."""
    rows = np.ascontiguousarray(np.hstack([free, most]))
    _, firsts, alike = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    at_most = (most[firsts, :-1] + 1.0).prod(axis=1)
    order = np.argsort(at_most, kind="stable")
    listed = order[np.cumsum(at_most[order]) <= MAX_LISTED]
    bins, room, patterns = np.arange(len(listed)), free[firsts[listed]], most[firsts[listed]]
    for size, need in enumerate(needs):
        taken = np.minimum(count_fitting(room, need), patterns[:, size])
        if size + 1 < len(needs):
            copies, ends = np.repeat(np.arange(len(taken)), taken + 1), np.cumsum(taken + 1)
            bins, room, patterns = bins[copies], room[copies], patterns[copies]
            taken = ends[copies] - 1 - np.arange(len(copies))
        patterns[:, size], room = taken, room - taken[:, None] * need
    by_kind = rough.by_bin[firsts]
    by_kind[listed] = np.maximum.reduceat(patterns @ rough.weights, np.searchsorted(bins, np.arange(len(listed))))
    return Supply(rough.weights, by_kind[alike])


def count_fitting(room: Ints, need: Ints) -> Ints:
    """For each row of `room`."""
    used = need > 0
    counts: Ints = (room[:, used] // need[used]).min(axis=1, initial=MANY)
    return counts

"""What a pass over the queue keeps between its kernel calls, and what the kernel may ask of its caller."""

from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import Floats, Ints, Records
from paceline.processors.core.base.numba_patches import by_reference

# Why the kernel returns. Only with DONE and EMIT may it have placements.
GO_ON, DONE, EMIT, REVISE_PRICES, TRY, OFFER, KEEP, RELEASE = range(8)

PASS = np.dtype(
    [
        ("number", "i8"),
        ("frees", "i8"),  # counts the times that room or quota has been freed
        ("reviews", "i8"),  # counts the passes that reviewed one pool of many, to take them in turn
        ("now", "i8"),
        ("hold_after", "i8"),
        ("nodes", "i8"),
        ("top_jobs", "i8"),
        ("may_place", "i8"),  # revocable runs make the choice of a node the caller's
        ("searches", "i8"),  # how many more may use the present prices
        ("rooms_are_stale", "i8"),  # they may promise more than there is
        ("added", "i8"),  # the count of entries ever added to the queue, when the rooms were made
        ("bit", "i8"),  # of the selector whose nodes are in the bounds
        ("jobs", "i8"),  # the rows of `placed` in use
        ("instances", "i8"),
        ("has_limits", "i8"),  # whether any of them has a time limit
        ("rivals", "i8"),  # with TRY: whether other pools may have something to start
        ("node", "i8"),  # with KEEP
        ("start", "i8"),
    ]
)
ENTRY, JOB, GROUP, COUNT, IS_BACKFILL, PLACED_COLUMNS = range(6)
NODES, GPUS = range(2)


@by_reference
class Pass(NamedTuple):
    about: Records  # one row
    placed: Ints  # a row for each turn in which an entry got nodes
    places: Ints  # NODES and GPUS, by instance
    freed_in: Ints  # by node, the count of frees when it last had one
    cool_downs: Ints  # by node, from the memory
    least: Ints  # that any entry needs
    total_free: Floats  # no less than all the rooms' nodes have

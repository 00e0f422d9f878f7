"""All that the kernels which serve the queue work on."""

from typing import NamedTuple

from paceline.processors.core.base.arrays import Tables
from paceline.processors.core.base.numba_patches import by_reference
from paceline.processors.core.queue.room_kernels import Rooms
from paceline.processors.core.queue.search_kernels import Query
from paceline.processors.core.queue.table import QueueTable
from paceline.processors.core.quota.share_kernels import FairShare, Shares, Tree


@by_reference
class Context(NamedTuple):
    t: Tables
    q: QueueTable
    tree: Tree
    shares: Shares
    fair: FairShare
    rooms: Rooms  # scratch
    query: Query  # scratch

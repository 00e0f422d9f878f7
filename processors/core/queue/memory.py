"""What the queue remembers of each pool from round to round that the journal does not hold."""

import numpy as np

from paceline.processors.core.base.arrays import NEVER, NOBODY, Flags, Ints, Records, grown

TURN = np.dtype(
    [
        ("turn", "i8"),  # breaks ties of rank: whoever began to wait or was last served earliest goes first
        ("exhausted_in", "i8"),  # the count of frees when it was last found to have nothing to start
        ("review_at", "i8"),  # when its backfill reservation must be chosen again
        ("may_reserve", "i8"),
        ("lapses_at", "i8"),  # of that reservation: NEVER if it has a known start, and 0 if this core has not chosen it
        ("offers", "i8"),  # of that reservation, in this pass
        ("retry_at", "i8"),  # when a job that was passed over in this pass may have it
        ("swept_in", "i8"),  # the last sweep that found it no preemptor
        ("seen_on", "i8"),  # scratch
    ]
)


class QueueMemory:
    def __init__(self) -> None:
        self.pools = np.zeros(0, TURN)  # by pool row

    def add_pools(self, count: int) -> None:
        """Have rows for this many in all."""
        known, self.pools = len(self.pools), grown(self.pools, count)[:count]
        self.pools["review_at"][known:] = self.pools["retry_at"][known:] = NEVER

    def review_backfill(self, pools: int | Ints | Flags) -> None:
        """Have the next pass over the queue choose these pools' backfill reservations again."""
        self.pools["review_at"][pools] = 0

    def review_backfill_on(self, nodes: Records) -> None:
        """Resources on these nodes have gone to other jobs."""
        self.review_backfill(nodes["backfill_pool"][nodes["backfill_pool"] != NOBODY])

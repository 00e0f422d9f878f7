"""What the queue remembers from round to round that the journal does not hold."""

import numpy as np

from paceline.processors.core.base.arrays import NEVER, NOBODY, Flags, Ints, Records, grown

TURN = np.dtype(
    [
        ("turn", "i8"),  # breaks ties of rank: whoever began to wait or was last served earliest goes first
        ("review_at", "i8"),  # when its backfill reservation must be chosen again
        ("may_reserve", "i8"),
    ]
)
TRY = np.dtype(
    [
        ("status", "i8"),
        ("fitting", "i8"),  # at most this many of its instances fit, not counting the nodes freed since
        ("told", "i8"),  # the status that its jobs were last told
        ("preempted_in", "i8"),  # the version of the change log in which its last preemption attempt failed
        ("preempted_at", "i8"),
        ("passed_over", "i8"),  # the last pass in which it could not have its pool's backfill reservation
    ]
)


class QueueMemory:
    def __init__(self) -> None:
        self.pools = np.zeros(0, TURN)  # by pool row
        self.tries = np.zeros(0, TRY)  # by class row
        self.owner_use = np.zeros(1)  # by owner row: recent use as it was last weighed
        self._turns = 0

    def add_pools(self, count: int) -> None:
        """Have rows for this many in all."""
        known, self.pools = len(self.pools), grown(self.pools, count)[:count]
        self.pools["review_at"][known:] = NEVER

    def take_turn(self, pool: int) -> None:
        self._turns += 1
        self.pools["turn"][pool] = self._turns

    def review_backfill(self, pools: int | Ints | Flags) -> None:
        """Have the next pass over the queue choose these pools' backfill reservations again."""
        self.pools["review_at"][pools] = 0

    def review_backfill_on(self, nodes: Records) -> None:
        """Resources on these nodes have gone to other jobs."""
        self.review_backfill(nodes["backfill_pool"][nodes["backfill_pool"] != NOBODY])

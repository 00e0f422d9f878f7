"""How much of their time limits an owner's jobs have lately used."""

import math

from msgspec import Struct

from paceline.events.specs import SECOND

SHORTEST_RUN = 10 * SECOND  # a shorter one counts as this long
JOBS_TO_JUDGE_BY = 10
OWNERS_KEPT = 1000  # in each pool


class LimitUse(Struct):
    """A geometric mean of run time over time limit, in which each job weighs as much as all before it."""

    jobs: int = 0
    mean: float = 1.0

    def add(self, ran: int, limit: int) -> None:
        self.jobs += 1
        self.mean = math.sqrt(self.mean * min(1.0, max(ran, SHORTEST_RUN) / max(limit, 1)))

    @property
    def expected(self) -> float:
        """The part of its limit that the owner's next job is expected to use."""
        return self.mean if self.jobs >= JOBS_TO_JUDGE_BY else 1.0

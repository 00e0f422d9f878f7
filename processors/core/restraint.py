"""Makes evictions come to an end.

A claim is judged only on what the claimant lacks, so pools that are short of different resources
can each have a sound claim against the next, round and round. A job therefore wins only so many
claims before it must wait for the cluster to change.
"""

from typing import NamedTuple

from paceline.events import decisions as d
from paceline.events.specs import MINUTE
from paceline.processors.core.tables import NEVER
from paceline.projections.state import Job

WINS_PER_INSTANCE = 3
PAUSE = 10 * MINUTE  # and for this long, since a busy cluster changes all the time
CLUSTER_CHANGES = d.JobAccepted | d.JobEnded | d.JobScaled | d.JobUpdated | d.NodesJoined | d.NodesLost | d.PoolSet


class Wins(NamedTuple):
    instances: int
    latest: int
    era: int


class Restraint:
    def __init__(self) -> None:
        self._era = 0
        self._wins: dict[int, Wins] = {}

    def note(self, event: d.Decision) -> None:
        if isinstance(event, CLUSTER_CHANGES) or (isinstance(event, d.RunsEnded) and event.outcome == "succeeded"):
            self._era += 1
            if isinstance(event, d.JobEnded):
                self._wins.pop(event.job, None)

    def won(self, job: Job, instances: int, now: int) -> None:
        earlier = self._wins.get(job.id)
        counted = earlier.instances if earlier and now < self._forgotten_at(earlier) else 0
        self._wins[job.id] = Wins(counted + instances, now, self._era)

    def free_at(self, job: Job) -> int:
        """From when the job may claim."""
        wins = self._wins.get(job.id)
        size = job.spec.training.max_instances if job.spec.training else job.instances
        return self._forgotten_at(wins) if wins and wins.instances >= WINS_PER_INSTANCE * size else 0

    def _forgotten_at(self, wins: Wins) -> int:
        return NEVER if wins.era == self._era else wins.latest + PAUSE

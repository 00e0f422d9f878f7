"""The live jobs and pools, looked up in the ways that the layers above need."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from paceline.processors.core.cache.holdings import Holdings
from paceline.processors.core.fit.filters import selector_of
from paceline.processors.core.jobs.asks import is_constrained
from paceline.processors.core.quota.tree import PoolTree
from paceline.projections.state import WAITING, Job, State

RevocableKey = tuple[int, int]  # a job's priority, negated, and its id


class JobIndex:
    def __init__(self, state: State) -> None:
        self.pools = PoolTree(state.pools)
        self.holdings = Holdings(state)
        self.jobs_in: defaultdict[str, int] = defaultdict(int)  # by pool
        self.dependents: dict[int, dict[int, Job]] = {}  # by the job that they start after
        self.copies: dict[int, dict[int, Job]] = {}  # by the job whose schedule made them
        self.training: dict[str, dict[int, Job]] = {}  # by pool
        self.long_running: dict[int, Job] = {}
        self.daemons: dict[int, Job] = {}
        self.pinned: dict[int, Job] = {}  # daemons and stateful jobs with waiting instances
        self.reserving: dict[int, Job] = {}  # those with a backfill reservation or a nomination
        self.nominated: dict[int, Job] = {}
        self.draining: dict[str, None] = {}  # nodes, in the order in which their drains began
        self.excluded: set[str] = set()  # nodes
        self.revocable: dict[Hashable, list[RevocableKey]] = {}  # like jobs that wait, in order
        self._revocable_at: dict[int, tuple[Hashable, RevocableKey]] = {}

    def count(self, job: Job, sign: int) -> None:
        """Add the job (1), or take it out (-1)."""
        self.jobs_in[job.template.pool] += sign
        self.holdings.count(job, sign)
        if job.rare.after or job.rare.parent is not None or job.training or job.rollout:
            self._link(job, sign > 0)

    def with_phases_of_their_own(self) -> list[Job]:
        """The jobs that need more than a place in the queue and a timer, oldest first."""
        jobs = self.long_running | self.reserving
        for of_pool in self.training.values():
            jobs |= of_pool
        return [jobs[number] for number in sorted(jobs)]

    def update(self, job: Job) -> None:
        spec, live = job.template, job.end is None
        if job.rollout:
            keep_if(self.daemons, job, live and spec.type == "daemon")
            keep_if(self.pinned, job, live and spec.type != "service" and WAITING in job.slots)
        if spec.revocable:
            self._enqueue_revocable(job, live and WAITING in job.slots)

    def _link(self, job: Job, live: bool) -> None:
        for earlier in job.after:
            _keep_under(self.dependents, earlier, job, live)
        if job.parent is not None:
            _keep_under(self.copies, job.parent, job, live)
        if job.rollout:
            keep_if(self.long_running, job, live)
        if job.training:
            _keep_under(self.training, job.template.pool, job, live)

    def _enqueue_revocable(self, job: Job, waiting: bool) -> None:
        if job.id in self._revocable_at:
            key, entry = self._revocable_at.pop(job.id)
            del self.revocable[key][bisect_left(self.revocable[key], entry)]
            if not self.revocable[key]:
                del self.revocable[key]
        if waiting and not job.after:
            spec = job.template
            plain = len(spec.groups) == 1 and not (spec.gang or spec.parallelism or is_constrained(spec) or job.ending)
            key = (spec.pool, selector_of(job), *job.resources[0].items()) if plain else job.id
            self._revocable_at[job.id] = key, (-spec.priority, job.id)
            insort(self.revocable.setdefault(key, []), (-spec.priority, job.id))


def keep_if(jobs: dict[int, Job], job: Job, wanted: bool) -> None:
    if wanted:
        jobs[job.id] = job
    else:
        jobs.pop(job.id, None)


def _keep_under(index: dict[Any, dict[int, Job]], key: object, job: Job, wanted: bool) -> None:
    keep_if(index.setdefault(key, {}), job, wanted)
    if not index[key]:
        del index[key]

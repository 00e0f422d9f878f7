"""What each stage of a round has to look at, beside the queue."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable

from paceline.processors.core.asks import is_constrained
from paceline.processors.core.labels import selector_of
from paceline.projections.state import WAITING, Job, State


class Agenda:
    def __init__(self) -> None:
        self.unreconciled: dict[int, Job] = {}  # long-running jobs that changed
        self.moving: dict[int, Job] = {}  # services that wait for somewhere to go
        self.daemons: dict[int, Job] = {}
        self.homebound: dict[int, Job] = {}  # daemons and stateful jobs with waiting instances
        self.draining: dict[str, bool] = {}  # nodes, and whether each is new to its stage
        self.training: defaultdict[str, dict[int, Job]] = defaultdict(dict)  # by pool
        self.undivided: set[str] = set()  # pools whose policy must look again
        self.vacated = False  # whether room has appeared, other than by a policy's own doing
        self.unpaced: dict[int, Job] = {}
        self.revocable: dict[Hashable, list[tuple[int, int]]] = {}  # like jobs that wait, in order
        self.revocable_changed = False
        self._revocable_at: dict[int, tuple[Hashable, tuple[int, int]]] = {}

    def note_job(self, job: Job) -> None:
        spec, live = job.spec, job.end is None
        if job.rollout:
            _keep(self.unreconciled, job, live)
            _keep(self.daemons, job, live and spec.type == "daemon")
            _keep(self.homebound, job, live and spec.type != "service" and WAITING in job.slots)
            _keep(self.moving, job, live and job.id in self.moving)
        elif job.pace:
            _keep(self.unpaced, job, live)
            _keep(self.training[spec.pool], job, live)
        if spec.revocable:
            self._file_revocable(job, live and WAITING in job.slots)

    def may_want_room(self) -> bool:
        """Whether a stage other than the queue's has work that could take room."""
        regrowing = any(self.training.values()) and (self.vacated or self.undivided)
        return bool(self.unreconciled or self.moving or self.homebound or self.draining or self.revocable or regrowing)

    def note_change(self, job: Job) -> None:
        if job.pace:
            self.undivided.add(job.spec.pool)

    def note_nodes(self, state: State, names: list[str]) -> None:
        self.vacated = True
        self.unreconciled.update(self.daemons)
        for name in names:
            for job in sorted({run.job for run in state.runs_on[name].values()}):
                if state.jobs[job].rollout:
                    self.unreconciled[job] = state.jobs[job]

    def _file_revocable(self, job: Job, waiting: bool) -> None:
        self.revocable_changed = True
        if job.id in self._revocable_at:
            key, entry = self._revocable_at.pop(job.id)
            del self.revocable[key][bisect_left(self.revocable[key], entry)]
            if not self.revocable[key]:
                del self.revocable[key]
        if waiting and not job.after:
            spec = job.spec
            plain = len(spec.groups) == 1 and not (spec.gang or spec.parallelism or is_constrained(spec) or job.ending)
            key = (spec.pool, selector_of(job), *spec.groups[0].resources.items()) if plain else job.id
            self._revocable_at[job.id] = key, (-spec.priority, job.id)
            insort(self.revocable.setdefault(key, []), (-spec.priority, job.id))


def _keep(jobs: dict[int, Job], job: Job, wanted: bool) -> None:
    if wanted:
        jobs[job.id] = job
    else:
        jobs.pop(job.id, None)

"""How much a pool's training jobs have to divide: of GPUs, or for those that ask for none, of cpu."""

from collections.abc import Iterator
from math import gcd
from operator import mul

import numpy as np

from paceline.events.specs import DEVICE, JobSpec
from paceline.processors.core.asks import latest_end
from paceline.processors.core.grounds import whole_entitlements
from paceline.processors.core.labels import selector_of
from paceline.processors.core.share_kernels import ANY_WORK
from paceline.processors.core.tables import CPU, GPU, MANY, ROUNDING, STOPPING, Sight
from paceline.processors.core.training.sizes import members, size_range
from paceline.processors.core.world import World
from paceline.projections.state import Job

FINEST_DIVISION = 8192  # units; odd fractions are rounded up to keep within this


def column_of(job: Job) -> int:
    return GPU if "gpu" in job.spec.groups[0].resources else CPU


def promised_to(job: Job) -> int:
    return len(job.promise.nodes) if job.promise else 0


def _amount(spec: JobSpec, column: int) -> int:
    """What an instance takes of free room. A revocable one's cpu is counted apart."""
    resources = spec.groups[0].resources
    return resources.get("gpu", 0) if column == GPU else 0 if spec.revocable else resources.get("cpu", 0)


class Budget:
    """Amounts of one resource. `held` is what the jobs run on or were promised."""

    def __init__(self, world: World, jobs: list[Job], column: int, sight: Sight) -> None:
        self._world, self._jobs, self._column = world, jobs, column
        self._pool = world.ledger.index[jobs[0].spec.pool]
        # A job that asks for neither resource costs a token amount, and is bound by its range alone.
        self._amounts = [_amount(job.spec, column) for job in jobs]
        counts = [len(members(job)) + promised_to(job) for job in jobs]
        mosts = [max(0, size_range(world.state, job)[1]) for job in jobs]
        self.held, self._most = (sum(map(mul, sizes, self._amounts)) for sizes in (counts, mosts))
        standing = world.ledger.standing(future=True)
        allowed = max(0.0, standing.allowance[self._pool, ANY_WORK, column])
        self._due = int(
            min(
                allowed, max(0, whole_entitlements(world.ledger)[self._pool, column] - standing.use[self._pool, column])
            )
        )
        self._free = int(min(allowed, self._free_room(sight))) if self.held < self._most else 0
        self.unit = max(
            1, gcd(*self._amounts), min(DEVICE, (self.held + max(self._free, self._due)) // FINEST_DIVISION)
        )
        self._units_held = sum(
            count * -(-each // self.unit) if each else most
            for count, most, each in zip(counts, mosts, self._amounts, strict=True)
        )

    def cost(self, job: Job) -> int:
        return max(1, -(-_amount(job.spec, self._column) // self.unit))

    def with_leftovers(self) -> int:
        """In units: all that is free, once everyone else has had their turn."""
        return self._units(self._free)

    def before_others(self) -> int:
        """As far as the pool's entitlement, or what no other pool waits for.

        The pool's other work goes before all but earlier jobs' minimums.
        """
        tickets = [lane for lane in self._world.queue.of_pool.get(self._pool, {}).values() if not lane.first.job.pace]
        rivals = [lane for lane in tickets if lane.want[self._column]]
        ledger, column = self._world.ledger, self._column
        owed = ledger.shares.entitled[self._pool, column] - ledger.standing(future=True).use[self._pool, column]
        uncontested = self._free - ledger.tree.waiting[:, column].sum() + ledger.tree.waiting[self._pool, column]
        extra = int(min(self._free, max(0, owed + ROUNDING, uncontested)))
        if rivals:
            first = min((-lane.first.job.spec.priority, lane.first.job.id) for lane in rivals)
            ahead = sum(
                size_range(self._world.state, job)[0] * each
                for job, each in self._each()
                if not job.runs and (-job.spec.priority, job.id) < first
            )
            extra = max(min(extra, ahead), extra - int(sum(lane.want[self._column] for lane in rivals)))
        return self._units(extra)

    def entitled(self) -> int:
        """What they would have once the pool's claims were met."""
        return self._units(self._due)

    def _each(self) -> Iterator[tuple[Job, int]]:
        return zip(self._jobs, self._amounts, strict=True)

    def _units(self, extra: int) -> int:
        return self._units_held + max(0, min(extra, self._most - self.held)) // self.unit

    def _free_room(self, sight: Sight) -> int:
        """On each node, the most that any of the jobs could use of what is free or being freed."""
        fleet, fitter = self._world.fleet, self._world.fitter
        now = self._world.now
        # Of like jobs the shortest stands for all, since it may backfill the most.
        jobs = sorted(self._jobs, key=lambda job: -latest_end(job, now)) if self._world.holders else self._jobs
        shapes = {(selector_of(job), *job.spec.groups[0].resources.items()): job for job in jobs}
        usable = np.zeros(len(fleet), np.int64)
        for job in shapes.values():
            selector = fitter.selector(job)
            need, caps = fleet.columns.held_by(job.spec, 0), np.minimum(fleet.labels.caps(selector), MANY >> 20)
            room = fitter.room_by_node(need, caps, Sight(STOPPING, latest_end(job, now), sight.lifted))
            usable = np.maximum(usable, room * need[self._column])
        return int(usable.sum())

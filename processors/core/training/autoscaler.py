"""Runs each pool's policy when something it depends on has changed, and carries out what it decides."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.specs import SECOND, lineage
from paceline.processors.core.base.arrays import CPU, GPU, NOBODY
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.asks import Ask, Part
from paceline.processors.core.jobs.elastic_range import is_trainable, members, size_range
from paceline.processors.core.lifecycle.jobs import release_reservation, stop_runs
from paceline.processors.core.lifecycle.nominations import Nominations, nominate
from paceline.processors.core.policies import POLICIES, Terms, TrainingJob
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.top_job import ahead_of, left_by_top_job, limit_above
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.processors.core.training.budget import Budget, column_of, nominated_count
from paceline.processors.core.training.layout import Arrangement, Layout
from paceline.processors.core.training.progress import estimate_of, status_of
from paceline.projections.state import WAITING, Job

MOST_DIVISIONS = 6  # around what does not fit, before it settles for what does


@dataclass
class Autoscaler:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    queue: Queue
    fit: Fit
    nominations: Nominations
    memory: Memory
    feasible: Callable[[Job], int]  # how many of a job's instances the empty cluster would fit
    resized: bool = False  # whether the last run decided anything

    def __post_init__(self) -> None:
        changes = self.round.changes
        self._pools, self._displaced = changes.training.follow(), changes.displaced.follow()
        self._freed = changes.freed.follow()

    def size(self) -> None:
        """Before the queue is served, each pool takes up to its entitlement."""
        self._divide(leftovers=False)

    def grow(self) -> None:
        """After it, each takes whatever is left."""
        self._divide(leftovers=True)

    def _divide(self, leftovers: bool) -> None:
        memory, training, decided = self.memory, self.round.index.training, len(self.round.decisions)
        changed = {*self._pools.read(), *(job.template.pool for job in self._displaced.read() if job.training)}
        freed, self.resized = self._freed.read(), False
        if not training:
            memory.divisions.clear()
            memory.training_wishes.clear()
            return
        rank, idle = self.usage.fair_share().rank, any(each.idle for each in freed)
        # Under limits, the two divisions of a round can disagree on who runs. So that they do not undo each other
        # for ever, a job is paused only once until a job or capacity comes or goes.
        memory.paused_training = {
            job: pool for job, pool in memory.paused_training.items() if not (idle or pool in changed)
        }
        for pool in sorted(training, key=lambda pool: (rank[self.usage.index[pool]], pool)):
            for column in (GPU, CPU):
                jobs = [job for _, job in sorted(training[pool].items()) if column_of(job) == column]
                upset = pool in changed or (idle and (pool, column) in memory.cramped)
                if jobs:
                    self._divide_pool(pool, column, jobs, leftovers, upset)
        self._pools.read()
        self.resized = len(self.round.decisions) > decided

    def _divide_pool(self, pool: str, column: int, jobs: list[Job], leftovers: bool, upset: bool) -> None:
        round_ = self.round
        for job in jobs:
            if not is_trainable(job):
                self._want(job, 0)
        if not (jobs := [job for job in jobs if is_trainable(job)]):
            return
        if not leftovers and self._yields_a_place(jobs):
            self.memory.divisions.pop((pool, column), None)  # so that it divides once the queue has been served
            return
        budget = Budget(round_.state, self.cluster, self.usage, self.queue, self.fit, jobs, column)

        def policy(units: int) -> list[int]:
            return self._run_policy(pool, [self._view(job, budget) for job in jobs], units)

        units = budget.with_leftovers() if leftovers else budget.before_others(policy)
        entitled, (outranked, lowest_priority) = budget.entitled(), budget.outranked()
        reach = entitled if outranked is None else entitled + outranked + 1
        had, could_have = self.memory.divisions.get((pool, column), (-1, -1))
        # What the policy left unused last time is no news, whether or not it is on offer now.
        if not upset and units <= had and reach == could_have:
            return
        self.memory.divisions[pool, column] = (units if upset else max(units, had)), reach
        nominated = {job.id for job in jobs if nominated_count(job)}
        with round_.batch():
            for job in jobs:
                if job.id in nominated:
                    release_reservation(round_, job)
        views = [self._view(job, budget) for job in jobs]
        sizes, layout, capped = self._fit_sizes(pool, jobs, views, units, nominated)
        wished = self._run_policy(pool, views, entitled) if entitled > units else sizes
        if outranked is not None:
            by_priority = zip(
                jobs, self._run_policy(pool, views, max(units, entitled) + outranked), wished, strict=True
            )
            wished = [more if job.template.priority > lowest_priority else wish for job, more, wish in by_priority]
        arrangements = [layout.arrangements[job.id] for job in jobs if job.id in layout.arrangements]
        self._carry_out(pool, units * budget.unit, column, arrangements)
        with round_.batch():
            self._enqueue(jobs, views, sizes, wished)
        (self.memory.cramped.add if capped or layout.scattered else self.memory.cramped.discard)((pool, column))

    def _yields_a_place(self, jobs: list[Job]) -> bool:
        """Whether a job might take a place under `max_running_jobs` that other work ahead of it is about to try for."""
        usage, limits = self.usage, self.usage.limiting_pools(jobs[0].spec.pool)
        unstarted = [job for job in jobs if job.id not in usage.active]
        if not unstarted or all(spec.max_running_jobs is None for spec in limits):
            return False
        first = min(unstarted, key=lambda job: (-job.template.priority, job.id))
        return bool(self.queue.table.lines["untried"][ahead_of(self.queue, first)].any())

    def _run_policy(self, pool: str, views: list[TrainingJob], units: int) -> list[int]:
        state = self.round.state
        able = [view for view in views if view.least <= view.most]
        sizes = POLICIES[state.pools[pool].spec.policy].divide(
            able, units, Terms(resize_cost=state.cell.settings.resize_cost / SECOND)
        )
        by_id = {view.id: size for view, size in zip(able, sizes, strict=True)}
        return [by_id.get(view.id, 0) for view in views]

    def _fit_sizes(
        self, pool: str, jobs: list[Job], views: list[TrainingJob], units: int, nominated: set[int]
    ) -> tuple[list[int], Layout, bool]:
        """Sizes that can really be placed, and whether any job fell short and was capped at what it got."""
        capped, sizes, attempts = views, self._run_policy(pool, views, units), 0
        while True:
            layout = Layout(self.round.state, self.cluster, self.queue, self.fit)
            short = self._over_quota(jobs, sizes, nominated) or layout.arrange(list(zip(jobs, sizes, strict=True)))
            if not short:
                return sizes, layout, capped is not views
            capped, attempts = (
                [_cap(view, short[view.id]) if view.id in short else view for view in capped],
                attempts + 1,
            )
            if attempts < MOST_DIVISIONS:
                sizes = self._run_policy(pool, capped, units)
            else:
                sizes = [
                    min(size, view.most) * (view.most >= view.least) for view, size in zip(capped, sizes, strict=True)
                ]

    def _view(self, job: Job, budget: Budget) -> TrainingJob:
        round_, status, estimate = self.round, status_of(job), estimate_of(job)
        (least, most), size = size_range(round_.state, job), len(members(job))
        most = max(0, min(most, max(size, self.feasible(job))))
        return TrainingJob(
            id=job.id,
            priority=job.template.priority,
            least=least,
            most=most,
            asked=min(job.template.instances, most),
            cost=budget.cost(job),
            size=size,
            floor=least
            if size >= least and (job.id in self.memory.paused_training or not job.template.preemptible)
            else 0,
            remaining=estimate.remaining(status.progress_at(round_.now)),
            speedup=estimate.packed[: most + 1],
            first_start=job.started,
            low_queue=status.low_queue,
            split_speedup=estimate.split[: most + 1] if status.split else None,
            pause_left=max(0, status.since - round_.now) / SECOND,
        )

    def _over_quota(self, jobs: list[Job], sizes: list[int], nominated: set[int]) -> dict[int, int]:
        """The sizes to which limits hold back growth, counting what the others give up.

        Those last `nominated` grow first, or a job just stopped for them could take their nodes back, again and again.
        """
        round_, usage = self.round, self.usage
        changes = [(job, len(members(job)), size) for job, size in zip(jobs, sizes, strict=True)]
        short: dict[int, int] = {}
        changes.sort(key=lambda each: (each[2] > each[1], -each[0].spec.priority, each[0].id not in nominated))
        with Trial() as trial:
            for job, now, size in changes:
                need = self.cluster.columns.held_by(job, 0)
                if size > now:
                    most = now + self._growth_allowed(Ask(job, (Part(0, need, 1),), False))
                    if most < size:
                        size = short[job.id] = most if most >= size_range(round_.state, job)[0] else now
                if size != now:
                    # A job keeps its place under `max_running_jobs` until it has stopped. Policies do not know
                    # of that limit, so if they could deal its places, jobs would take them from each other for ever.
                    starts = size > 0 and job.id not in usage.active
                    usage.suppose_nominated(trial, job, need * (size - now), starts)
            if short:  # dealing again to others who may not start either would only use up the attempts
                short |= {job.id: 0 for job, _, size in changes if not size and headroom.too_many_jobs(usage, job)}
        return short

    def _growth_allowed(self, ask: Ask) -> int:
        """By the limits, less what they keep for top jobs: its pool's if that is ahead, and others' under one limit."""
        state, usage, job = self.round.state, self.usage, ask.job
        most = headroom.startable(usage, ask, future=True)[0]
        for pool, top_job in usage.top_jobs.items():
            if top_job.template.pool == job.template.pool:
                binds, owed = (-job.template.priority, job.id) > (-top_job.template.priority, top_job.id), 0
            else:
                binds = limit_above(state, top_job) in lineage(job.template.pool)
                owed = headroom.times_owed(usage, ask) if binds else 0
            if binds and not top_job.training and usage.pools["top_entry"][pool] != NOBODY:
                most = min(most, max(owed, left_by_top_job(state, self.cluster, self.queue, pool, ask)))
        return most

    def _carry_out(self, pool: str, amount: int, column: int, arrangements: list[Arrangement]) -> None:
        round_, policy = self.round, self.round.state.pools[pool].spec.policy
        growing = [each for each in arrangements if len(each.nodes)]
        with round_.batch():
            for each in arrangements:
                before = len(each.staying) + len(each.leaving)
                numbers = {"from": before, "to": each.size, f"divided.{self.cluster.columns.names[column]}": amount}
                if each.size == before:
                    reason = Reason("migration", "it moves to bring its job closer together", numbers)
                else:
                    text = f"the {policy} policy of {pool} resized its job from {before} to {each.size}"
                    reason = Reason("resize", text, numbers)
                stop_runs(round_, each.job, each.leaving, "stopped", reason)
                if before and not each.size:
                    self.memory.paused_training[each.job.id] = pool
            for each in growing:
                self._want(each.job, len(each.nodes))
                self.memory.queue.review_backfill_on(self.cluster.nodes[each.nodes])
                nominate(round_, self.cluster, each.job, [(0, node) for node in each.nodes.tolist()])
        for each in growing:
            self.nominations.start(each.job, policy)

    def _enqueue(self, jobs: list[Job], views: list[TrainingJob], sizes: list[int], wished: list[int]) -> None:
        """Put what the jobs still wait for in the queue, where they can reserve or preempt."""
        lacking = sum((wish - size) * view.cost for view, size, wish in zip(views, sizes, wished, strict=True))
        more = Counter({view.id: wish - size for view, size, wish in zip(views, sizes, wished, strict=True) if size})
        starts = any(
            wish and not size and view.least * view.cost <= lacking
            for view, size, wish in zip(views, sizes, wished, strict=True)
        )
        if lacking > 0 and not starts and not +more:
            # The job that should start needs more than the pool is owed, so one that runs preempts for the pool.
            for view, size in zip(views, sizes, strict=True):
                if 0 < size < view.most:
                    more[view.id] = min(view.most - size, lacking // view.cost)
                    break
        for job, view, size, wish in zip(jobs, views, sizes, wished, strict=True):
            if wish > view.least and not size:
                self.memory.training_wishes[job.id] = wish
            else:
                self.memory.training_wishes.pop(job.id, None)
            able = size_range(self.round.state, job)[1] >= view.least
            self._want(job, nominated_count(job) + max(0, more[job.id]) if size else view.least * able)

    def _want(self, job: Job, waiting: int) -> None:
        if job.slots.count(WAITING) != waiting:
            self.round.emit(d.SizeWanted(job=job.id, waiting=waiting))


def _cap(view: TrainingJob, most: int) -> TrainingJob:
    split = None if view.split_speedup is None else view.split_speedup[: most + 1]
    return replace(view, most=most, asked=min(view.asked, most), speedup=view.speedup[: most + 1], split_speedup=split)

"""Runs each pool's policy when something it depends on has changed, and carries out what it decides."""

from collections import Counter

from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.specs import SECOND
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, Part
from paceline.processors.core.holds import quota_left
from paceline.processors.core.lifecycle import release_room, stop_runs
from paceline.processors.core.policies import POLICIES, Terms, TrainingJob
from paceline.processors.core.promises import promise, redeem
from paceline.processors.core.share_kernels import FIRM, PROMISED
from paceline.processors.core.tables import CPU, GPU, NOBODY, Sight
from paceline.processors.core.training.budget import Budget, column_of, promised_to
from paceline.processors.core.training.layout import Arrangement, Layout
from paceline.processors.core.training.pacing import estimate_of, pace_of
from paceline.processors.core.training.sizes import is_trainable, members, size_range
from paceline.processors.core.world import World
from paceline.projections.state import WAITING, Job

ATTEMPTS = 6  # at dividing again around what does not fit, before it settles for what does


class Trainer:
    def __init__(self, world: World) -> None:
        self._world = world
        self._divided: dict[tuple[str, int], tuple[int, int]] = {}  # the units last had and last entitled to
        self._cramped: set[tuple[str, int]] = set()  # where more room might change the layout
        # Under caps, divisions before and after the placement pass can disagree on who runs. So that they do not
        # undo each other for ever, a job is paused only once until a job or capacity comes or goes.
        self._paused: dict[int, str] = {}  # with their pools

    def divide(self, leftovers: bool) -> bool:
        """Before the placement pass each pool takes up to its entitlement; after it, whatever is left.

        Says whether that changed anything.
        """
        world, agenda, decided = self._world, self._world.agenda, len(self._world.decisions)
        for pool in [pool for pool, jobs in agenda.training.items() if not jobs]:
            del agenda.training[pool]
        if not agenda.training:
            self._divided.clear()
            return False
        rank, vacated, agenda.vacated = world.ledger.standing().rank, agenda.vacated, False
        self._paused = {job: pool for job, pool in self._paused.items() if not (vacated or pool in agenda.undivided)}
        for pool in sorted(agenda.training, key=lambda pool: (rank[world.ledger.index[pool]], pool)):
            for column in (GPU, CPU):
                jobs = [job for _, job in sorted(agenda.training[pool].items()) if column_of(job) == column]
                upset = pool in agenda.undivided or (vacated and (pool, column) in self._cramped)
                if jobs:
                    self._divide_pool(pool, column, jobs, leftovers, upset)
            agenda.undivided.discard(pool)
        return len(world.decisions) > decided

    def _divide_pool(self, pool: str, column: int, jobs: list[Job], leftovers: bool, upset: bool) -> None:
        world = self._world
        for job in jobs:
            if not is_trainable(job):
                self._want(job, 0)
        if not (jobs := [job for job in jobs if is_trainable(job)]):
            return
        holder = world.holders.get(world.ledger.index[pool])
        sight = Sight(lifted=world.ledger.index[pool] if holder and holder.pace else NOBODY)
        budget = Budget(world, jobs, column, sight)
        units, entitled = budget.with_leftovers() if leftovers else budget.before_others(), budget.entitled()
        had, was_entitled = self._divided.get((pool, column), (-1, -1))
        # What the policy left unused last time is no news, whether or not it is on offer now.
        if not upset and units <= had and entitled == was_entitled:
            return
        self._divided[pool, column] = (units if upset else max(units, had)), entitled
        promised = {job.id for job in jobs if promised_to(job)}
        for job in jobs:
            if job.id in promised:
                release_room(world, job)
        world.sync()
        views = [self._view(job, budget) for job in jobs]
        sizes, layout, capped = self._fit(pool, jobs, views, units, sight, promised)
        wished = self._run_policy(pool, views, entitled) if entitled > units else sizes
        arrangements = [layout.arrangements[job.id] for job in jobs if job.id in layout.arrangements]
        self._carry_out(pool, units * budget.unit, column, arrangements)
        self._line_up(jobs, views, sizes, wished)
        world.sync()
        (self._cramped.add if capped or layout.scattered else self._cramped.discard)((pool, column))

    def _run_policy(self, pool: str, views: list[TrainingJob], units: int) -> list[int]:
        state = self._world.state
        able = [view for view in views if view.least <= view.most]
        sizes = POLICIES[state.pools[pool].spec.policy].divide(
            able, units, Terms(resize_cost=state.cell.settings.resize_cost / SECOND)
        )
        by_id = {view.id: size for view, size in zip(able, sizes, strict=True)}
        return [by_id.get(view.id, 0) for view in views]

    def _fit(
        self, pool: str, jobs: list[Job], views: list[TrainingJob], units: int, sight: Sight, promised: set[int]
    ) -> tuple[list[int], Layout, bool]:
        """Sizes that can really be placed, and whether any job fell short and was capped at what it got."""
        capped, sizes, attempts = views, self._run_policy(pool, views, units), 0
        while True:
            layout = Layout(self._world, sight)
            short = self._over_quota(jobs, sizes, promised) or layout.arrange(list(zip(jobs, sizes, strict=True)))
            if not short:
                return sizes, layout, capped is not views
            capped, attempts = (
                [_cap(view, short[view.id]) if view.id in short else view for view in capped],
                attempts + 1,
            )
            if attempts < ATTEMPTS:
                sizes = self._run_policy(pool, capped, units)
            else:
                sizes = [
                    min(size, view.most) * (view.most >= view.least) for view, size in zip(capped, sizes, strict=True)
                ]

    def _view(self, job: Job, budget: Budget) -> TrainingJob:
        world, pace, estimate = self._world, pace_of(job), estimate_of(job)
        (least, most), size = size_range(world.state, job), len(members(job))
        most = max(0, min(most, max(size, world.accounts[job.id].reach)))
        return TrainingJob(
            id=job.id,
            priority=job.spec.priority,
            least=least,
            most=most,
            asked=min(job.spec.instances, most),
            cost=budget.cost(job),
            size=size,
            floor=least if size >= least and (job.id in self._paused or not job.spec.preemptible) else 0,
            remaining=estimate.remaining(pace.progress_at(world.now)),
            speedup=estimate.packed[: most + 1],
            first_start=job.started,
            low_queue=pace.low_queue,
            split_speedup=estimate.split[: most + 1] if pace.split else None,
            pause_left=max(0, pace.since - world.now) / SECOND,
        )

    def _over_quota(self, jobs: list[Job], sizes: list[int], promised: set[int]) -> dict[int, int]:
        """The sizes to which limits hold back growth, counting what the others give up.

        Those last `promised` room grow first, or a job just stopped for them could take it back, again and again.
        """
        world, ledger = self._world, self._world.ledger
        changes = [(job, len(members(job)), size) for job, size in zip(jobs, sizes, strict=True)]
        short: dict[int, int] = {}
        changes.sort(key=lambda each: (each[2] > each[1], -each[0].spec.priority, each[0].id not in promised))
        with ledger.on_trial() as post:
            for job, now, size in changes:
                need = world.fleet.columns.held_by(job.spec, 0)
                if size > now:
                    most = now + self._growth_allowed(Ask(job, (Part(0, need, 1),), False))
                    if most < size:
                        size = short[job.id] = most if most >= size_range(world.state, job)[0] else now
                if size != now:
                    rows = [PROMISED] if job.spec.preemptible else [PROMISED, FIRM]
                    # A job keeps its place under `max_running_jobs` until it has stopped. Policies do not know
                    # of that cap, so if they could deal its places, jobs would take them from each other for ever.
                    starts = size > 0 and not world.accounts[job.id].active
                    post(job.spec.pool, job.owner, need * (size - now), rows, starts)
            if short:  # dealing again to others who may not start either would only use up the attempts
                short |= {job.id: 0 for job, _, size in changes if not size and quota.too_many_jobs(world, job)}
        return short

    def _growth_allowed(self, ask: Ask) -> int:
        """By the limits, less what they keep for other work that is ahead of this job and has the pool's hold."""
        world, job = self._world, ask.job
        most, pool = quota.startable(world, ask, future=True)[0], world.ledger.index[job.spec.pool]
        holder = world.holders.get(pool)
        if holder is None or holder.pace or world.ledger.pools["holder_lane"][pool] == NOBODY:
            return most
        behind = (-job.spec.priority, job.id) > (-holder.spec.priority, holder.id)
        return min(most, quota_left(world, pool, ask)) if behind else most

    def _carry_out(self, pool: str, amount: int, column: int, arrangements: list[Arrangement]) -> None:
        world, policy = self._world, self._world.state.pools[pool].spec.policy
        for each in arrangements:
            before = len(each.staying) + len(each.leaving)
            numbers = {"from": before, "to": each.size, f"divided.{world.fleet.columns.names[column]}": amount}
            if each.size == before:
                reason = Reason("migration", "it moves to bring its job closer together", numbers)
            else:
                reason = Reason(
                    "resize", f"the {policy} policy of {pool} resized its job from {before} to {each.size}", numbers
                )
            stop_runs(world, each.job, each.leaving, "stopped", reason)
            if before and not each.size:
                self._paused[each.job.id] = pool
        growing = [each for each in arrangements if len(each.nodes)]
        for each in growing:
            self._want(each.job, len(each.nodes))
            promise(world, each.job, [(0, node) for node in each.nodes.tolist()])
        for each in growing:
            world.sync()
            redeem(world, each.job, policy)

    def _line_up(self, jobs: list[Job], views: list[TrainingJob], sizes: list[int], wished: list[int]) -> None:
        """Put what the jobs still wait for in the queue, where it can earn a hold or make a claim."""
        lacking = sum((wish - size) * view.cost for view, size, wish in zip(views, sizes, wished, strict=True))
        more = Counter({view.id: wish - size for view, size, wish in zip(views, sizes, wished, strict=True) if size})
        starts = any(
            wish and not size and view.least * view.cost <= lacking
            for view, size, wish in zip(views, sizes, wished, strict=True)
        )
        if lacking > 0 and not starts and not +more:
            # The job that should start needs more than the pool is owed, so one that runs claims it for the pool.
            for view, size in zip(views, sizes, strict=True):
                if 0 < size < view.most:
                    more[view.id] = min(view.most - size, lacking // view.cost)
                    break
        for job, view, size in zip(jobs, views, sizes, strict=True):
            able = size_range(self._world.state, job)[1] >= view.least
            self._want(job, promised_to(job) + max(0, more[job.id]) if size else view.least * able)

    def _want(self, job: Job, waiting: int) -> None:
        if job.slots.count(WAITING) != waiting:
            self._world.emit(d.SizeWanted(job=job.id, waiting=waiting))


def _cap(view: TrainingJob, most: int) -> TrainingJob:
    split = None if view.split_speedup is None else view.split_speedup[: most + 1]
    return replace(view, most=most, asked=min(view.asked, most), speedup=view.speedup[: most + 1], split_speedup=split)

"""Replaces a job's runs for an update or a drain: within its budget, and only where the replacement has room."""

from collections import Counter
from dataclasses import dataclass

from paceline.events.decisions import Reason
from paceline.processors.core.cache.memory import Memory
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.asks import by_group
from paceline.processors.core.jobs.disruption import disruption_budget
from paceline.processors.core.jobs.replacements import displaced, is_draining, may_get_successor, surge_limit
from paceline.processors.core.lifecycle.jobs import stop_runs
from paceline.processors.core.lifecycle.nominations import nominate
from paceline.processors.core.preemption.victims import evict
from paceline.processors.core.services.planner import MOST_FAILURES, Plan, Planner
from paceline.projections.state import WAITING, Job, Rollout, Run


@dataclass
class Replacer:
    """One pass over one job. Afterwards, `no_room` holds runs that the budget would have let go."""

    round: Round
    cluster: Cluster
    memory: Memory
    planner: Planner
    job: Job
    rollout: Rollout

    def __post_init__(self) -> None:
        self.no_room: list[Run] = []
        self.counts_on_queue = False  # its budget assumed that waiting instances are about to start

    def end_overlaps(self, outdated: set[int]) -> None:
        """Stop the old run once its successor is ready, or the successor once it has lost its purpose."""
        job, state, successors = self.job, self.round.state, self.rollout.successors
        replaced, needless = [], []
        for old in job.runs.values():
            new = job.runs[successors.get(old.instance, old.id)]
            if new is old or old.stop or new.stop:
                continue
            old_goes, new_goes = (run.id in outdated or is_draining(state, run) or run.cut_off for run in (old, new))
            if new.is_available and (old_goes or not old.is_available):
                replaced.append(old)
            elif new_goes or not old_goes or not surge_limit(job.template):
                needless.append(new)
        self.stop(replaced)
        stop_runs(self.round, job, needless, "stopped", Reason("superseded", "it is no longer needed as a successor"))

    def place_displaced(self) -> None:
        """Nominate places for instances that an update or a drain's deadline has stopped without one.

        The queue could not give them the room that is reserved for their service, nor preempt for them at once.
        """
        job, rollout = self.job, self.rollout
        for group, spare in self._spare_places().items():
            stopping = displaced(self.round.state, job, rollout, group).stopping if spare < 0 else 0
            lacking = -spare if rollout.vacated else min(-spare, stopping)
            preempt = bool(stopping or rollout.unready_since)  # one that was lost or evicted waits its turn
            while lacking > 0 and (plan := self.planner.replacements(job, group, lacking, [], preempt)).places:
                self._carry_out(plan)
                lacking -= len(plan.places)

    def replace(self, due: list[Run]) -> None:
        job, rollout = self.job, self.rollout
        self._stop_first([run for run in due if not run.is_available])
        ready, limit = [run for run in due if run.is_available], surge_limit(job.template)
        if not ready:
            return
        nominated = sum(max(0, spare) for spare in self._spare_places().values()) if limit else 0
        under_way = len(rollout.successors) + nominated
        if job.template.max_surge and limit:
            wanting = [run for run in ready if may_get_successor(job, run)]
            found = self._overlap(wanting[nominated:], limit - under_way)
            if found or under_way or job.backoff_until or rollout.unready_since:
                return
        if (budget := self._budget()) > 0:
            self._stop_first(ready, min(budget, len(job.ready_instances()) - bool(limit)))
        last = [run for run in ready if not run.stop]
        if limit and len(last) == 1 and not under_way and len(job.ready_instances()) == 1:
            self._replace_last(last[0])

    def stop(self, runs: list[Run]) -> None:
        job, state = self.job, self.round.state
        moving = [run for run in runs if job.template.type == "service" and is_draining(state, run)]
        stop_runs(self.round, job, moving, "stopped", Reason("drain", "its node is draining, so it moves"))
        restart = all(run.id < self.rollout.restart_below for run in runs)
        text = "its job is restarting" if restart else f"version {job.version} replaces it"
        stop_runs(self.round, job, runs, "stopped", Reason("update", text, {"version": job.version}))

    def _replace_last(self, run: Run) -> None:
        """The last ready instance stops first only if no successor has room, and none has failed."""
        draining, budget = is_draining(self.round.state, run), self._budget()
        if (budget > 0 or draining) and may_get_successor(self.job, run) and not self._overlap([run], 1):
            self._stop_first([run], 0 if run.instance in self.rollout.unready_since else budget)
            self.no_room += [] if run.stop else [run]

    def _budget(self) -> int:
        """Instances without room do not count, unless they are about to start or have lost it during the update."""
        job, rollout = self.job, self.rollout
        if rollout.done:
            excused = job.slots.count(WAITING) - len(job.nomination.nodes if job.nomination else ())
        else:
            excused = len(rollout.unplaced.keys() - job.ready_instances()) if rollout.unplaced else 0
        starting = self.planner.startable_now(job) if excused > 0 else 0
        self.counts_on_queue |= starting > 0
        return disruption_budget(job) + max(0, excused - starting)

    def _spare_places(self) -> dict[int, int]:
        """By group, the nominated places less the displaced instances."""
        job = self.job
        nominated = Counter(job.nomination.groups if job.nomination else ())
        groups = range(len(job.template.groups))
        return {
            group: nominated[group] - displaced(self.round.state, job, self.rollout, group).size for group in groups
        }

    def _overlap(self, runs: list[Run], most: int) -> bool:
        """Nominate up to `most` successors. An update evicts for them only if it would have to evict anyway."""
        job, planner, left = self.job, self.planner, most
        for group, of_group in by_group(job.template, runs).items():
            if left <= 0:
                break
            alike, first = of_group[:left], of_group[:1]
            preempt = (
                is_draining(self.round.state, first[0]) or not planner.replacements(job, group, 1, first, False).places
            )
            while alike and (plan := planner.successors(job, group, alike, preempt)).places:
                self._carry_out(plan)
                alike, left = alike[len(plan.places) :], left - len(plan.places)
        return left < most

    def _stop_first(self, runs: list[Run], budget: int | None = None) -> None:
        """Stop up to `budget` of these runs, in order, but pass over those whose replacement has no room."""
        job, left = self.job, len(runs) if budget is None else budget
        if left <= 0 or not runs:
            return
        if job.template.revocable:  # nothing is reserved for revocable work
            self.stop(runs[:left])
        elif job.template.type != "service":
            able, unable = self.planner.in_place(job, runs, left)
            self.stop(able)
            self.no_room += unable
        elif left := left - self._stop_together(runs[:left]):
            # The highest-numbered have no room together. Those whose own node has room are the likeliest to do.
            rest = sorted(
                (run for run in runs if not run.stop), key=lambda run: not self.planner.fits_in_place(job, run)
            )
            size, enough = 1, len(self.no_room) + MOST_FAILURES
            while left and rest and len(self.no_room) < enough:
                if stopped := self._stop_together(rest[: min(size, left)]):
                    left, size, rest = left - stopped, 2 * size, [run for run in rest if not run.stop]
                elif min(size, left) > 1:
                    size = 1
                else:
                    self.no_room.append(rest.pop(0))

    def _stop_together(self, runs: list[Run]) -> int:
        """Stop those of each group if all their replacements have room. Gives how many it stopped."""
        for group, alike in by_group(self.job.template, runs).items():
            plan = self.planner.replacements(self.job, group, len(alike), alike, True)
            if len(plan.places) == len(alike):
                self._carry_out(plan, alike)
        return sum(run.stop is not None for run in runs)

    def _carry_out(self, plan: Plan, stopping: list[Run] | None = None) -> None:
        with self.round.batch():
            self.stop(stopping or [])
            evict(self.round, plan.evictions)
            nominate(self.round, self.cluster, self.job, plan.places)
        self.memory.queue.review_backfill_on(self.cluster.nodes[[node for _, node in plan.places]])

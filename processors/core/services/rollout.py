"""Keeps long-running jobs as they are meant to be: updates, rollbacks, and moves off draining nodes."""

from dataclasses import dataclass
from itertools import chain

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.units import show_duration
from paceline.processors.core.base.arrays import ALL_POOLS, STOPPING, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.processors.core.fit.search import Fit, usual_search
from paceline.processors.core.jobs.asks import Ask, Part, by_group
from paceline.processors.core.jobs.disruption import disruption_budget, outdated_runs, rollback_time
from paceline.processors.core.lifecycle.jobs import roll_back, stop_runs
from paceline.processors.core.lifecycle.nominations import Places, nominate, places_of
from paceline.processors.core.preemption.attempt import Attempt
from paceline.processors.core.preemption.rules import Victim
from paceline.processors.core.preemption.victims import evict
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.usage import PoolUsage
from paceline.processors.core.services.daemons import follow_nodes
from paceline.projections.state import Job, Run


@dataclass
class Rollouts:
    round: Round
    cluster: Cluster
    usage: PoolUsage
    fit: Fit
    slack: Slack

    def __post_init__(self) -> None:
        changes = self.round.changes
        self._jobs, self._nodes, self._freed = changes.jobs.follow(), changes.nodes.follow(), changes.freed.follow()
        self._blocked: dict[int, Job] = {}  # jobs that wait for somewhere to go

    def has_work(self) -> bool:
        return bool(self._blocked or self._changed(self._jobs.peek(), self._nodes.peek()))

    def run(self) -> None:
        jobs = self._changed(self._jobs.read(), self._nodes.read()) | (self._blocked if self._freed.read() else {})
        for _, job in sorted(jobs.items()):
            self._blocked.pop(job.id, None)
            if not (job.end or job.ending or job.after):
                self._reconcile(job)
        self._jobs.read()

    def _changed(self, jobs: list[Job], nodes: list[str]) -> dict[int, Job]:
        state = self.round.state
        on_nodes = (state.jobs[run.job] for name in set(nodes) for run in state.runs_on.get(name, {}).values())
        daemons = self.round.index.daemons.values() if nodes else ()
        return {job.id: job for job in chain(jobs, on_nodes, daemons) if job.rollout}

    def _reconcile(self, job: Job) -> None:
        round_, rollout = self.round, job.rollout
        assert rollout
        with round_.batch():
            if rollout.good is not None and rollback_time(job) <= round_.now:
                timeout = job.spec.ready_timeout
                text = f"version {job.version} was not ready within {show_duration(timeout)}"
                numbers = {"version": job.version, "timeout": timeout}
                roll_back(round_, job, rollout.good, Reason("ready_timeout", text, numbers))
            if job.spec.type == "daemon":
                follow_nodes(round_, self.cluster, self.fit, job)
            outdated = [] if rollout.done else outdated_runs(job)
            if outdated and not rollout.paused:
                self._replace(job, _within_budget(job, outdated))
        if job.spec.type == "service" and round_.index.draining:
            self._move(job, [run for run in job.runs.values() if not run.stop and run.node in round_.index.draining])
        settled = job.runs and not (rollout.done or outdated or rollout.unready_since)
        if settled and all(run.is_available for run in job.runs.values()):
            round_.emit(d.RolloutChanged(job=job.id, change="completed"))

    def _replace(self, job: Job, runs: list[Run]) -> None:
        """A service is nominated for the nodes that it frees, so that waiting work cannot take them in between."""
        restart = job.rollout and all(run.id < job.rollout.restart_below for run in runs)
        text = "its job is restarting" if restart else f"version {job.version} replaces it"
        stop_runs(self.round, job, runs, "stopped", Reason("update", text, {"version": job.version}))
        if job.spec.type == "service" and not job.spec.revocable:
            for group, alike in by_group(job.spec, runs).items():
                parts, view = self._parts(job, group, len(alike)), NodeView(STOPPING, ignored=ALL_POOLS)
                if places := places_of(self.fit.find(usual_search(self.round.state, job, parts, False, view))):
                    nominate(self.round, self.cluster, job, places)

    def _move(self, job: Job, runs: list[Run]) -> None:
        """Where a run's place bears on the others', they are tried one by one."""
        plain = self.fit.is_plain(job)
        for group, alike in reversed(by_group(job.spec, sorted(runs, key=lambda run: run.instance)).items()):
            for batch in [alike] if plain else [[run] for run in reversed(alike)]:
                ready_to_go = _within_budget(job, batch)
                with self.round.batch():
                    places = [] if job.spec.revocable else self._somewhere_to_go(job, group, ready_to_go)
                    going = ready_to_go if job.spec.revocable else ready_to_go[: len(places)]
                    stop_runs(self.round, job, going, "stopped", Reason("drain", "its node is draining, so it moves"))
                    if places:
                        nominate(self.round, self.cluster, job, places)
                if len(going) < len(ready_to_go):
                    self._blocked[job.id] = job

    def _somewhere_to_go(self, job: Job, group: int, runs: list[Run]) -> Places:
        """Places for the first so many of these runs, where they may start once they have stopped."""
        state = self.round.state
        while runs:
            ask, gone = Ask(job, self._parts(job, group, len(runs)), False), {run.id for run in runs}
            staying = [run for run in job.runs.values() if run.id not in gone]
            search = usual_search(state, job, ask.parts, False, NodeView(STOPPING))._replace(staying=staying)
            places = places_of(self.fit.find(search))
            evictions: list[tuple[Victim, Reason]] = []
            with Trial() as trial:
                self.usage.suppose_drained(trial, job, runs)
                if not places and self.slack.exclusive.any():
                    attempt = Attempt(state, self.cluster, self.usage, self.fit, self.slack, ask, eligible=False)
                    places, evictions = (attempt.places, attempt.evictions) if attempt.run() else ([], [])
                count = min(len(places), headroom.startable(self.usage, ask, future=True)[0])
            if count == len(runs):
                evict(self.round, evictions)
                return places
            runs = runs[:count]
        return []

    def _parts(self, job: Job, group: int, count: int) -> tuple[Part, ...]:
        return (Part(group, self.cluster.columns.held_by(job.spec, group), count),)


def _within_budget(job: Job, runs: list[Run]) -> list[Run]:
    """Those that are not available cost nothing; of the rest, the highest-numbered go first."""
    free = [run for run in runs if not run.is_available]
    paid = sorted((run for run in runs if run.is_available), key=lambda run: -run.instance)
    return free + paid[: max(0, disruption_budget(job))]

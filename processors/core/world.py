"""The state, and the indexes that let a round cost what changed rather than what exists.

Every change is a decision passed to `emit`. The indexes can all be built again from the state.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from paceline.events import decisions as d
from paceline.events.specs import JobSpec
from paceline.processors.core.accounts import Account, Kept
from paceline.processors.core.agenda import Agenda
from paceline.processors.core.asks import homes_of, meant
from paceline.processors.core.columns import Columns
from paceline.processors.core.deadlines import next_deadline
from paceline.processors.core.filing import Filing
from paceline.processors.core.fitting import Fitter
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.holdings import Holdings
from paceline.processors.core.labels import Labels
from paceline.processors.core.ledger import Ledger
from paceline.processors.core.pool_tree import PoolTree
from paceline.processors.core.restraint import Restraint
from paceline.processors.core.slack import Slack
from paceline.processors.core.tables import NEVER, NOBODY, STOPPING, Floats, Ints
from paceline.processors.core.timers import Timers
from paceline.projections.evolve import evolve
from paceline.projections.state import Job, Node, State
from paceline.projections.state.names import parse_reference
from paceline.projections.state.recall import Recall

SPARE_REACH_KEYS = 1000
BY_POLICY = ("resize", "migration")


class World:
    def __init__(self, state: State) -> None:
        self.state = state
        self.decisions: list[d.Decision] = []
        self.recall = Recall()
        self.hierarchy = PoolTree(state.pools)
        self.jobs_in = Counter(job.spec.pool for job in state.jobs.values())
        self.dependents: defaultdict[int, list[int]] = defaultdict(list)
        for job in state.jobs.values():
            for earlier in job.after:
                self.dependents[earlier].append(job.id)
        self.copies: defaultdict[int, dict[int, Job]] = defaultdict(dict)  # by the job whose schedule made them
        for job in state.jobs.values():
            if job.parent is not None:
                self.copies[job.parent][job.id] = job
        self.holdings = Holdings(state)
        self.agenda = Agenda()
        self.restraint = Restraint()
        self._touched: dict[int, Account] = {}
        self._pools_changed = self._nodes_changed = False
        self.version = 1  # changes with anything that could make a failed claim succeed
        self._build()
        self.sync()

    @property
    def now(self) -> int:
        return self.state.cell.time

    def emit(self, event: d.Decision) -> None:
        self.decisions.append(event)
        self._index_before(event)
        evolve(self.state, event)
        self._index_after(event)
        self.restraint.note(event)

    def touch(self, job: Job) -> None:
        """Have the next `sync` file this job again."""
        self._touched[job.id] = self.accounts[job.id]

    def unfiled_jobs(self) -> list[Job]:
        """Those accepted since the last `sync`, oldest first."""
        return [account.job for account in self._touched.values() if account.book is None]

    @contextmanager
    def leaving_unfiled(self, jobs: list[Job]) -> Iterator[None]:
        """Have `sync` pass over these jobs for now."""
        aside = {job.id: self._touched.pop(job.id) for job in jobs}
        yield
        self._touched |= aside

    def sync(self) -> None:
        """Bring the ledger, the queue and the timers up to date with all that was emitted."""
        if self._pools_changed:
            self._configure_pools()
        if self._nodes_changed or len(self.filing.reach) > 2 * len(self.accounts) + SPARE_REACH_KEYS:
            self._measure_reach()
        while self._touched:
            touched, self._touched = self._touched, {}
            for account in touched.values():
                self._sync_job(account)

    def lift(self, job: Job) -> None:
        """Take the room kept for a job out of the arrays, for a trial; `keep` puts it back."""
        account = self.accounts[job.id]
        if account.kept:
            event, nodes, needs = account.kept
            if event.kind == "promise":
                self.fleet.promise(nodes, needs, -1)
                del self.promised[job.id]
            else:
                self.fleet.drop_hold(nodes)
                del self.holders[self.ledger.index[account.pool]]
                self.ledger.pools["holder_lane"][self.ledger.index[account.pool]] = NOBODY
            account.kept = None

    def keep(self, job: Job) -> None:
        event, account, fleet = job.kept, self.accounts[job.id], self.fleet
        if event is None:
            return
        nodes = fleet.indexes(event.nodes)
        by_group = np.array([fleet.columns.vector(group.resources) for group in job.spec.groups])
        account.kept = Kept(event, nodes, by_group[event.groups if event.nodes else []])
        if event.kind == "promise":
            fleet.promise(nodes, account.kept.needs, 1)
            self.promised[job.id] = job
        else:
            pool, start = self.ledger.index[account.pool], STOPPING if event.start is None else event.start
            fleet.hold(nodes, account.kept.needs, pool, start)
            self.holders[pool], self.ledger.pools["hold_start"][pool] = job, start

    def review_holds_on(self, nodes: Ints | list[int]) -> None:
        """Room on these nodes has gone to others, so whoever holds it must choose again."""
        pools = self.fleet.nodes["hold_pool"][nodes]
        self.ledger.review_holds(pools[pools != NOBODY])

    def set_node_timer(self, node: Node) -> None:
        drain = node.drain_deadline if (node.drain_deadline or 0) > self.now else None
        self.node_timers.set(self.fleet.index[node.spec.name], min(node.written_off_at or NEVER, drain or NEVER))

    def _build(self) -> None:
        state = self.state
        names = {name for node in state.nodes.values() for name in node.spec.resources}
        for job in state.jobs.values():
            if job.runs or job.kept:
                names.update(name for spec in job.specs.values() for group in spec.groups for name in group.resources)
        self.fleet = Fleet(Columns(names), Labels(state.pools))
        self.fleet.reserve(len(state.nodes), 2 * len(state.runs))  # rows that are never used take no memory
        self.node_timers = Timers()
        for node in state.nodes.values():
            self._set_node(node)
        self.ledger = Ledger(state.pools, self.hierarchy, self.fleet)
        self.fitter = Fitter(state, self.fleet)
        self.filing = Filing(state, self.fleet, self.ledger, self.fitter)
        self.queue = self.filing.queue
        self.timers = Timers()
        self.accounts: dict[int, Account] = {}
        self.holders: dict[int, Job] = {}  # by pool
        self.promised: dict[int, Job] = {}
        self.untold: dict[int, Account] = {}  # jobs whose reason for waiting may have changed
        self.unweighed: set[str] = set()  # pools with caps, under which demand has changed
        self.loosened = True  # whether room or quota has freed up since the lanes were last woken
        self._touched, self._pools_changed, self._nodes_changed = {}, False, False
        self.slack = Slack(state, self.fleet)
        self.blocked_homes: tuple[Ints, Ints] | None = None  # room kept for instances that wait for their own node
        for job in state.jobs.values():
            account = self._open_account(job)
            account.add_runs(job.runs.values(), self.fleet, self.ledger)
            if stopping := [run for run in job.runs.values() if run.stop]:
                account.mark_stopping(stopping, self.fleet)
            self.slack.count(job, job.runs.values(), 1)
            self.keep(job)

    def _open_account(self, job: Job) -> Account:
        account = self.accounts[job.id] = self._touched[job.id] = Account(job)
        self.fitter.mix.note(job)
        self._watch(job, job.spec, True)
        self.agenda.note_change(job)
        return account

    def _watch(self, job: Job, spec: JobSpec, watching: bool) -> None:
        if not (spec.affinity or spec.anti_affinity):
            return
        watchers = self.fitter.watchers
        for name in dict.fromkeys(parse_reference(rule.job).name for rule in spec.affinity + spec.anti_affinity):
            (watchers[name].add if watching else watchers[name].discard)(job.id)
            if not watchers[name]:
                del watchers[name]
            for other in self.state.by_name.get(name, {}).values():
                if other.id in self.accounts:
                    self.touch(other)

    def _index_before(self, event: d.Decision) -> None:
        number = getattr(event, "job", None)
        account = self.accounts.get(number) if number else None
        if account is None:
            return
        job = account.job
        self._touched[job.id] = account
        if job.pace and _upsets_training(event, job):
            self.agenda.note_change(job)
        if isinstance(event, d.RunsEnded):
            account.remove_runs(event.runs, self.fleet)
            self.slack.count(job, map(job.runs.__getitem__, event.runs), -1)
            self.loosened = True
            self.agenda.vacated |= not (event.reason and event.reason.code in BY_POLICY)
            self._touch_neighbours(job)
        elif isinstance(event, d.RunsStopping):
            account.mark_stopping([run for run in map(job.runs.__getitem__, event.runs) if not run.stop], self.fleet)
            self.loosened = True
        elif isinstance(event, d.RoomKept | d.RoomReleased) and account.kept:
            self.fleet.opened.update(account.kept.nodes.tolist())
            self.agenda.vacated |= not job.pace
            self.loosened = True
            self.lift(job)
        elif isinstance(event, d.JobUpdated | d.JobEnded):
            self._watch(job, job.spec, False)
            self.jobs_in[job.spec.pool] -= 1
            self.holdings.remove(job)
            self._touch_neighbours(job)

    def _index_after(self, event: d.Decision) -> None:
        state = self.state
        match event:
            case d.RunsPlaced():
                job = state.jobs[event.job]
                runs = list(map(job.runs.__getitem__, range(event.first_run, state.cell.next_run)))
                self.accounts[job.id].add_runs(runs, self.fleet, self.ledger)
                self.slack.count(job, runs, 1)
                self._touch_neighbours(job)
            case d.JobAccepted():
                self._open_account(state.jobs[event.job])
                self.jobs_in[event.spec.pool] += 1
                self.holdings.add(state.jobs[event.job])
                self._touch_neighbours(state.jobs[event.job])
                for earlier in event.after:
                    self.dependents[earlier].append(event.job)
                if event.parent is not None:
                    self.copies[event.parent][event.job] = state.jobs[event.job]
            case d.JobUpdated():
                job = state.jobs[event.job]
                self.fleet.tables.runs["priority"][self.fleet.slots(job.runs)] = job.spec.priority
                self.jobs_in[job.spec.pool] += 1
                self.holdings.add(job)
                self._watch(job, job.spec, True)
                self.agenda.note_change(job)
            case d.RoomKept():
                self.keep(state.jobs[event.job])
            case _:
                self._index_cluster(event)

    def _index_cluster(self, event: d.Decision) -> None:
        match event:
            case d.UsageChanged():
                self.slack.remeasure(event.nodes)
            case d.NodeDraining():
                self._set_nodes([event.node])
            case d.NodeRemoved() if len(self.fleet) > 2 * len(self.state.nodes):
                self._build()
            case d.VolumesCreated():
                self.holdings.count_volumes(event.volumes, 1)
            case d.VolumesDeleted():
                self.holdings.count_volumes(event.volumes, -1)
                for volume in event.volumes:
                    if job := self.state.job_named(volume.pool, volume.name):
                        self.touch(job)
            case d.NodesJoined():
                self._set_nodes([spec.name for spec in event.nodes])
            case d.NodesLost():
                self._set_nodes(event.nodes)
            case d.PoolSet():
                self.hierarchy.add(event.spec.name)
                self.fleet.labels.models_asked |= bool(event.spec.gpu_models)
                self._pools_changed = True
            case d.PoolDeleted():
                self.hierarchy.remove(event.pool)
                self._pools_changed = True
            case d.SettingsChanged():
                self._touched |= self.accounts  # a pause changes their deadlines, and why they wait
                self._pools_changed = True

    def _set_nodes(self, names: list[str]) -> None:
        nodes = [self.state.nodes[name] for name in names]
        if not all(self.fleet.columns.cover(node.spec.resources) for node in nodes):
            self._build()
            return
        for node in nodes:
            self._set_node(node)
        self.slack.remeasure(names)
        self.agenda.note_nodes(self.state, names)
        for job in self.agenda.homebound.values():  # why each waits depends on its nodes
            self.touch(job)
        self._nodes_changed = self.loosened = True
        self.version += 1

    def _set_node(self, node: Node) -> None:
        self.fleet.set_node(node.spec, node.is_open)
        self.set_node_timer(node)
        if node.drain_deadline is not None:
            self.agenda.draining[node.spec.name] = True

    def _touch_neighbours(self, job: Job) -> None:
        """Those who go near or away from this job may now have other nodes to choose from."""
        if self.fitter.watchers:
            others = [self.state.jobs[other] for other in sorted(self.fitter.watchers.get(job.name, ()))]
            for other in (*others, *(each for rule in job.spec.anti_affinity for each in meant(self.state, job, rule))):
                self.touch(other)

    def _configure_pools(self) -> None:
        self._pools_changed, self.loosened = False, True
        self.ledger.configure()
        for account in self.accounts.values():
            if account.book is not None and account.pool in self.state.pools:
                self.ledger.post_caps(account.pool, account.job.owner, account.book, account.active)
            if account.job.pace:
                self.agenda.note_change(account.job)
            if account.tickets or account.reach_keys or account.job.spec.type == "daemon":
                self.filing.withdraw(account)
                self._touched[account.job.id] = account
        self.version += 1

    def _measure_reach(self) -> None:
        self.filing.reach.keep_only({key for account in self.accounts.values() for key in account.reach_keys})
        if self._nodes_changed:
            changed, self._nodes_changed = self.filing.reach.measure_again(), False
            for account in self.accounts.values():
                if account.reach_keys and not (
                    changed.isdisjoint(account.reach_keys) and self.fitter.is_plain(account.job)
                ):
                    self._touched[account.job.id] = account

    def _sync_job(self, account: Account) -> None:
        job = account.job
        self.version += 1
        self.agenda.note_job(job)
        if job.spec.type in ("stateful", "daemon"):
            self.loosened |= account.save_room(homes_of(self.state, job), self.fleet)
        if job.end:
            self.filing.withdraw(account)
            if account.book is not None:
                self._post(account, None)
            del self.accounts[job.id]
            self.untold.pop(job.id, None)
            self.timers.set(job.id, NEVER)
            if job.parent is not None:
                del self.copies[job.parent][job.id]
                if not self.copies[job.parent]:
                    del self.copies[job.parent]
            return
        self._post(account, self.filing.file(account))
        self.untold[job.id] = account
        if account.kept and account.kept.event.kind == "hold":
            groups = account.kept.event.groups
            held = [t.lane.index for t in account.tickets if t.ask.whole or t.ask.parts[0].group in groups]
            about = self.ledger.pools[self.ledger.index[account.pool]]
            about["holder_lane"], about["review_at"] = (held[0], about["review_at"]) if held else (NOBODY, 0)
        self.timers.set(job.id, next_deadline(job, self.state, bool(account.tickets)))

    def _post(self, account: Account, waiting: Floats | None) -> None:
        shrank = account.post(waiting, self.fleet, self.ledger)
        capping = self.ledger.capping(account.pool)
        if capping:
            self.unweighed.add(capping[-1].name)
            if shrank:
                self.queue.uncap(capping[-1].name)


def _upsets_training(event: d.Decision, job: Job) -> bool:
    """Whether a pool's policy must look again. What it decided itself, it need not."""
    if isinstance(event, d.RunsEnded):
        return not all(job.runs[run].stop for run in event.runs)
    if isinstance(event, d.RunsStopping):
        return event.reason.code not in BY_POLICY
    return isinstance(event, d.JobEnding | d.JobEnded | d.JobReleased | d.QueueChanged | d.InstancesRequeued)

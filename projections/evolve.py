"""The one fold from decisions to state. It holds no policy, so a journal gives the same state in every version."""

from collections.abc import Callable, Iterable
from itertools import repeat
from typing import Any, TypeVar, get_type_hints

from paceline.events import decisions as d
from paceline.events.specs import DEVICE, LONG_RUNNING, ROOT_POOL
from paceline.projections.limit_use import OWNERS_KEPT, LimitUse
from paceline.projections.recent_use import RecentUse
from paceline.projections.state import (
    ABSENT,
    FAILED,
    RESTING,
    RUNNING,
    SUCCEEDED,
    WAITING,
    Job,
    Node,
    Pace,
    Pool,
    Rollout,
    Run,
    State,
    Stop,
    Usage,
)

SLOT_OF: dict[d.InstanceState, int] = {
    "waiting": WAITING,
    "resting": RESTING,
    "succeeded": SUCCEEDED,
    "failed": FAILED,
    "absent": ABSENT,
}
VERSIONS_KEPT = 10

Handler = TypeVar("Handler", bound=Callable[[State, Any], None])
_HANDLERS: dict[type, Callable[[State, Any], None]] = {}


def begin_round(state: State, seq: int, time: int) -> None:
    state.cell.seq, state.cell.time = seq, time


def evolve(state: State, event: d.Decision) -> None:
    _HANDLERS[type(event)](state, event)


def _folds(handler: Handler) -> Handler:
    _HANDLERS[get_type_hints(handler)["event"]] = handler
    return handler


def _changed(state: State, job: int) -> Job:
    state.changes.jobs.add(job)
    return state.jobs[job]


@_folds
def _answered(state: State, event: d.Answered) -> None:
    """Answers are kept in the recall index, since they outlive the jobs that they name."""


@_folds
def _orphans_found(state: State, event: d.OrphansFound) -> None:
    """Orphans are by definition not in the state."""


@_folds
def _job_accepted(state: State, event: d.JobAccepted) -> None:
    now, spec = state.cell.time, event.spec
    instances = 0 if spec.schedule or spec.type in ("daemon", "training") else spec.instances
    job = state.jobs[event.job] = state.by_name[spec.name] = Job(
        id=event.job,
        specs={1: event.spec},
        owner=event.owner,
        principal=event.principal,
        request=event.request,
        submitted=now,
        waiting_since=now,
        after=list(event.after),
        slots=bytearray(instances),
        attempts=[0] * instances,
        parent=event.parent,
    )
    if use := state.pools[spec.pool].limit_use.get(event.owner):
        job.limit_use = use.expected
    if spec.schedule:
        state.scheduled[job.id], job.last_tick = job, now
    elif spec.type in LONG_RUNNING:
        job.rollout = Rollout()
    elif spec.training:
        job.pace = Pace(resized=now, measurements=list(event.lessons))
    state.cell.next_job = event.job + 1
    state.changes.jobs.add(event.job)


@_folds
def _job_updated(state: State, event: d.JobUpdated) -> None:
    job = _changed(state, event.job)
    in_use, old_schedule = {run.version for run in job.runs.values()}, job.spec.schedule
    if job.rollout:
        in_use.update(sorted(job.specs)[-VERSIONS_KEPT:], [job.rollout.good or 0])
        job.rollout.done, job.rollout.unready_since = False, {}
        job.rollout.failure = event.reason if event.reason and event.reason.code == "ready_timeout" else None
    job.specs = {version: spec for version, spec in job.specs.items() if version in in_use}
    if event.spec.schedule != old_schedule:
        job.last_tick = state.cell.time
    job.specs[event.version] = event.spec
    job.version, job.newest_version = event.version, max(event.version, job.newest_version)


@_folds
def _rollout_changed(state: State, event: d.RolloutChanged) -> None:
    job = _changed(state, event.job)
    assert job.rollout
    if event.change == "completed":
        job.rollout.good, job.rollout.done = job.version, True
    elif event.change == "restarted":
        job.rollout.restart_below, job.rollout.done, job.rollout.failure = state.cell.next_run, False, None
    else:
        job.rollout.paused = event.change == "paused"
        job.rollout.unready_since = dict.fromkeys(job.rollout.unready_since, state.cell.time)


@_folds
def _schedule_fired(state: State, event: d.ScheduleFired) -> None:
    _changed(state, event.job).last_tick = event.tick


@_folds
def _size_wanted(state: State, event: d.SizeWanted) -> None:
    job = _changed(state, event.job)
    if not job.runs or next(reversed(job.runs.values())).seq != state.cell.seq:  # a wait met only in part goes on
        _start_waiting(state, job)
    job.slots = job.slots.replace(bytes([WAITING]), bytes([ABSENT]))
    _add_slots(job, event.waiting - job.slots.count(ABSENT), ABSENT)
    job.slots = job.slots.replace(bytes([ABSENT]), bytes([WAITING]), event.waiting)
    _settle_waiting(job)


@_folds
def _paced(state: State, event: d.Paced) -> None:
    pace = _count_service(state, event.job)
    if event.resized:
        pace.resized, pace.resizes = state.cell.time, pace.resizes + 1
    pace.size, pace.split = event.size, event.split
    pace.progress, pace.since, pace.rate = event.progress, event.since, event.rate


@_folds
def _progress_measured(state: State, event: d.ProgressMeasured) -> None:
    pace, new = _changed(state, event.job).pace, event.measurement
    assert pace
    pace.reported, pace.reported_at = event.progress, state.cell.time
    if new:
        pace.measurements = [old for old in pace.measurements if (old.size, old.split) != (new.size, new.split)] + [new]


@_folds
def _queue_changed(state: State, event: d.QueueChanged) -> None:
    pace = _count_service(state, event.job)
    pace.low_queue = event.low
    if not event.low:
        pace.gpu_time = pace.ran = pace.waited = 0


@_folds
def _job_scaled(state: State, event: d.JobScaled) -> None:
    job = _changed(state, event.job)
    added = event.instances - job.instances
    if added > 0:
        _start_waiting(state, job)
        _add_slots(job, added, WAITING)
        for run in job.runs.values():
            # An instance that was scaled away may still be stopping when it is wanted again.
            if run.instance < event.instances:
                job.slots[run.instance] = RUNNING
    else:
        del job.slots[event.instances :]
        job.resting = {instance: until for instance, until in job.resting.items() if instance < event.instances}
        job.failures = {instance: count for instance, count in job.failures.items() if instance < event.instances}
        if job.rollout:
            job.rollout.unready_since = {n: t for n, t in job.rollout.unready_since.items() if n < event.instances}
        _settle_waiting(job)


@_folds
def _job_released(state: State, event: d.JobReleased) -> None:
    job = _changed(state, event.job)
    job.after, job.why_waiting, job.waiting_since = [], None, state.cell.time


@_folds
def _jobs_waiting(state: State, event: d.JobsWaiting) -> None:
    for job in event.jobs:
        _changed(state, job).why_waiting = event.reason


@_folds
def _job_ending(state: State, event: d.JobEnding) -> None:
    job = _changed(state, event.job)
    job.ending, job.why_waiting = event, None


@_folds
def _job_ended(state: State, event: d.JobEnded) -> None:
    job = _changed(state, event.job)
    job.end, job.finished, job.why_waiting = event, state.cell.time, None
    del state.jobs[job.id], state.by_name[job.name]
    state.scheduled.pop(job.id, None)
    state.changes.ended.append(job)
    _record_limit_use(state, job)


@_folds
def _runs_placed(state: State, event: d.RunsPlaced) -> None:
    job = _changed(state, event.job)
    now, seq, version, number = state.cell.time, state.cell.seq, event.version, event.first_run
    slots, attempts, own_runs, all_runs, runs_on = job.slots, job.attempts, job.runs, state.runs, state.runs_on
    for instance, node, gpus in zip(event.instances, event.nodes, event.gpus or repeat(0), strict=False):
        slots[instance] = RUNNING
        attempts[instance] = attempt = attempts[instance] + 1
        run = Run(number, event.job, instance, attempt, version, node, gpus, now, seq)
        own_runs[number] = all_runs[number] = runs_on[node][number] = run
        number += 1
    state.cell.next_run = number
    if job.started is None:
        job.started = now
    _start_readiness_clocks(state, job, event.instances)
    _settle_waiting(job)
    _record_use(state, job, (own_runs[run] for run in range(event.first_run, number)), 1)


@_folds
def _runs_stopping(state: State, event: d.RunsStopping) -> None:
    runs, stop = _changed(state, event.job).runs, Stop(event.outcome, event.reason, state.cell.time)
    for run in event.runs:
        runs[run].stop = stop


@_folds
def _runs_ended(state: State, event: d.RunsEnded) -> None:
    job = _changed(state, event.job)
    slot, slots, all_runs, runs_on = SLOT_OF[event.then], job.slots, state.runs, state.runs_on
    if slot == WAITING:
        _start_waiting(state, job)
    ended = [job.runs.pop(run) for run in event.runs]
    for run in ended:
        del all_runs[run.id], runs_on[run.node][run.id]
    instances = [run.instance for run in ended if run.instance < len(slots)]
    for instance in instances:
        slots[instance] = slot
    if event.until is not None:
        job.resting.update(dict.fromkeys(instances, event.until))
    if event.reason and event.reason.code == "update":
        _start_readiness_clocks(state, job, instances)
    if event.outcome == "failed" or slot in (FAILED, RESTING):
        job.failures.update({n: 1 if event.forgiven else job.failures.get(n, 0) + 1 for n in instances})
        job.exit_code, job.failure = event.exit_code, event.reason
    elif event.outcome == "succeeded" and job.failure is None:
        job.exit_code = 0
    _record_use(state, job, ended, -1)


@_folds
def _runs_ready(state: State, event: d.RunsReady) -> None:
    job = _changed(state, event.job)
    for number, ports in zip(event.runs, event.ports, strict=True):
        run = job.runs[number]
        run.ready, run.ports = event.ready, ports or None
        if event.ready and job.rollout:
            job.rollout.unready_since.pop(run.instance, None)


@_folds
def _daemon_pinned(state: State, event: d.DaemonPinned) -> None:
    job = _changed(state, event.job)
    assert job.rollout
    _start_waiting(state, job)
    _add_slots(job, max(event.instances) + 1 - len(job.slots), ABSENT)
    for instance, node in zip(event.instances, event.nodes, strict=True):
        for by_instance in (job.homes, job.resting, job.failures, job.rollout.unready_since):
            by_instance.pop(instance, None)
        job.slots[instance] = WAITING if node else ABSENT
        if node:
            job.homes[instance] = node
    _settle_waiting(job)


@_folds
def _volumes_created(state: State, event: d.VolumesCreated) -> None:
    for volume in event.volumes:
        state.nodes[volume.node].volumes.append(volume)
        state.volumes.setdefault(volume.name, {})[volume.instance] = volume
        state.changes.nodes.add(volume.node)


@_folds
def _volumes_deleted(state: State, event: d.VolumesDeleted) -> None:
    for volume in event.volumes:
        state.nodes[volume.node].volumes.remove(volume)
        del state.volumes[volume.name][volume.instance]
        if not state.volumes[volume.name]:
            del state.volumes[volume.name]
        state.changes.nodes.add(volume.node)


@_folds
def _instances_requeued(state: State, event: d.InstancesRequeued) -> None:
    job = _changed(state, event.job)
    _start_waiting(state, job)
    for instance in event.instances:
        job.slots[instance] = WAITING
        job.resting.pop(instance, None)


@_folds
def _room_kept(state: State, event: d.RoomKept) -> None:
    job = _changed(state, event.job)
    if job.kept is None or job.kept.kind != event.kind or (job.kept.start is None) != (event.start is None):
        job.kept_since = state.cell.time
    job.kept = event


@_folds
def _room_released(state: State, event: d.RoomReleased) -> None:
    job = _changed(state, event.job)
    job.kept = None
    if event.rest_until is not None:
        job.no_hold_until = event.rest_until


@_folds
def _nodes_joined(state: State, event: d.NodesJoined) -> None:
    for spec in event.nodes:
        node = state.nodes.get(spec.name)
        if node is None:
            node = state.nodes[spec.name] = Node(spec=spec, order=state.cell.next_node, up=False)
            state.runs_on[spec.name] = {}
            state.cell.next_node += 1
        if not node.up:
            node.up, node.since, node.written_off_at = True, state.cell.time, None
            _cut_off(state, spec.name, False)
        node.spec = spec
        state.changes.nodes.add(spec.name)


@_folds
def _nodes_lost(state: State, event: d.NodesLost) -> None:
    for name, written_off_at in zip(event.nodes, event.written_off_at or repeat(None), strict=False):
        node = state.nodes[name]
        node.since = state.cell.time if node.up else node.since
        node.up, node.written_off_at, node.usage = False, written_off_at, None
        _cut_off(state, name, True)
    state.changes.nodes.update(event.nodes)


@_folds
def _node_draining(state: State, event: d.NodeDraining) -> None:
    node = state.nodes[event.node]
    node.drain_deadline, node.reclaimed = event.deadline, event.reclaim
    state.changes.nodes.add(event.node)


@_folds
def _node_removed(state: State, event: d.NodeRemoved) -> None:
    del state.nodes[event.node], state.runs_on[event.node]
    state.changes.nodes.add(event.node)


@_folds
def _usage_changed(state: State, event: d.UsageChanged) -> None:
    for name, *amounts in zip(event.nodes, event.cpu, event.memory, event.gpu, strict=True):
        state.nodes[name].usage = Usage(event.seq, *amounts)
    state.changes.nodes.update(event.nodes)


@_folds
def _pool_set(state: State, event: d.PoolSet) -> None:
    name = event.spec.name
    pool = state.pools.setdefault(name, Pool(spec=event.spec))
    reordered, pool.spec = pool.spec.order != event.spec.order, event.spec
    if reordered and name != ROOT_POOL:
        pool.recent_use = {}
        for job in state.jobs.values():
            if job.spec.pool == name:
                _record_use(state, job, job.runs.values(), 1)
    state.changes.pools.add(name)


@_folds
def _pool_deleted(state: State, event: d.PoolDeleted) -> None:
    del state.pools[event.pool]
    state.changes.pools.add(event.pool)


@_folds
def _settings_changed(state: State, event: d.SettingsChanged) -> None:
    state.cell.settings = event.settings


def _cut_off(state: State, node: str, cut_off: bool) -> None:
    for run in state.runs_on[node].values():
        run.cut_off = cut_off
        state.changes.jobs.add(run.job)


def _add_slots(job: Job, count: int, slot: int) -> None:
    job.slots.extend([slot] * count)
    job.attempts.extend([0] * (len(job.slots) - len(job.attempts)))


def _start_readiness_clocks(state: State, job: Job, instances: list[int]) -> None:
    if job.rollout and not job.rollout.done:
        job.rollout.unready_since = dict.fromkeys(instances, state.cell.time) | job.rollout.unready_since


def _count_service(state: State, number: int) -> Pace:
    job = _changed(state, number)
    pace, now = job.pace, state.cell.time
    assert pace
    if pace.size:
        pace.ran += now - pace.counted
        pace.gpu_time += (now - pace.counted) * pace.size * job.spec.groups[0].resources.get("gpu", 0) / DEVICE
    elif pace.ran:
        pace.waited += now - pace.counted
    pace.counted = now
    return pace


def _start_waiting(state: State, job: Job) -> None:
    if WAITING not in job.slots:
        job.waiting_since = state.cell.time


def _settle_waiting(job: Job) -> None:
    if job.why_waiting and WAITING not in job.slots:
        job.why_waiting = None


def _record_limit_use(state: State, job: Job) -> None:
    """A cancelled job says nothing of how long it needed."""
    pool, limit = state.pools[job.spec.pool], job.spec.time_limit
    if pool.spec.order != "shortest" or limit is None or job.started is None or job.state == "cancelled":
        return
    use = pool.limit_use[job.owner] = pool.limit_use.pop(job.owner, LimitUse())
    use.add(state.cell.time - job.started, limit)
    if len(pool.limit_use) > OWNERS_KEPT:
        del pool.limit_use[next(iter(pool.limit_use))]
    state.changes.pools.add(pool.spec.name)


def _record_use(state: State, job: Job, runs: Iterable[Run], sign: int) -> None:
    pool, now = state.pools[job.spec.pool], state.cell.time
    if pool.spec.order != "fair":
        return
    if job.owner not in pool.recent_use:
        pool.recent_use = {owner: use for owner, use in pool.recent_use.items() if not use.forgotten(now)}
        pool.recent_use[job.owner] = RecentUse(now)
    for run in runs:
        pool.recent_use[job.owner].add(now, job.resources_of(run), sign)
    state.changes.pools.add(pool.spec.name)

"""Jobs, runs, nodes and pools as queries show them: amounts in cores, bytes and devices, times in epoch seconds."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from paceline.events.decisions import JobState, Reason, RunOutcome, RunsEnded
from paceline.events.redaction import public_reason
from paceline.events.specs import SECOND, Resources, Training, device_numbers
from paceline.events.units import json_resources
from paceline.projections.state import FAILED, RESTING, SUCCEEDED, WAITING, Job, Node, Pace, Run, State

Amounts = dict[str, int | float]
NodeState = Literal["ready", "cordoned", "draining", "drained", "lost"]
NodeCondition = Literal["ready", "closed", "lost"]  # for summaries: `closed` is cordoned, draining or drained


class RunView(Struct, kw_only=True):
    id: int
    job: str
    instance: int
    attempt: int
    version: int
    node: str
    gpus: list[int]
    state: Literal["running", "stopping", "ended"]
    start: float
    end: float | None = None
    outcome: RunOutcome | None = None
    exit_code: int | None = None
    reason: str | None = None
    ready: bool = False
    ports: dict[str, int] = {}


class JobView(Struct, kw_only=True):
    """`reason` says why the job waits or how it ended. A rejected job has no uid."""

    name: str
    uid: str | None = None
    state: JobState
    type: str = "batch"
    pool: str | None = None
    owner: str = ""
    principal: str = ""  # who is known to have submitted it
    priority: int = 0
    version: int = 0
    labels: dict[str, str] = {}
    instances: int = 0
    waiting: int = 0
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    resources: Amounts = {}  # per instance, of the last group
    submitted: float
    started: float | None = None
    finished: float | None = None
    exit_code: int | None = None
    code: str | None = None
    reason: str | None = None
    ready: int | None = None  # of a service, stateful job or daemon
    rollout: Literal["progressing", "paused", "complete"] | None = None
    schedule: str | None = None
    min_instances: int | None = None  # of a training job
    max_instances: int | None = None
    progress: float | None = None  # as it last reported
    expected_finish: float | None = None  # at its present size


class NodeView(Struct, kw_only=True):
    """`isolation` and `runtime` are empty where limits are not enforced, and where containers cannot run.

    `confinement` says what keeps users' tasks apart, and `admins_only` why nothing can.
    """

    name: str
    state: NodeState
    since: float
    resources: Amounts
    used: Amounts
    runs: int
    labels: dict[str, str]
    taints: dict[str, str]
    address: str
    runtime: str = ""
    isolation: str = ""
    confinement: str = ""
    admins_only: str = ""
    max_tasks: int = 0
    failed_gpus: list[int] = []
    gpu_memory: int = 0
    usage: Amounts | None = None  # as last measured, without revocable work
    drain_deadline: float | None = None
    reclaimed: bool = False
    written_off_at: float | None = None  # under the brake, when its runs will count as lost


class PoolView(Struct, kw_only=True):
    """Amounts and job counts include the pools below. `demand` is what waits and could fit some node."""

    name: str
    state: Literal["open", "stopped"]
    reservation: Amounts
    limit: Amounts
    user_limit: Amounts
    share: float
    lend: bool
    order: str
    max_running_jobs: int | None
    entitlement: Amounts
    used: Amounts
    demand: Amounts
    jobs: int
    submitters: tuple[str, ...] | None = None
    managers: tuple[str, ...] = ()
    delegates: tuple[str, ...] = ()
    tolerates: tuple[str, ...] = ()
    policy: str = "elastic-fifo"
    slack_limit: Amounts = {}
    revocable: Amounts = {}
    default_resources: Amounts = {}
    default_time_limit: float | None = None
    max_time_limit: float | None = None


class Demand(Struct, kw_only=True):
    """Like instances that wait for room alone. `elastic` ones would only make a running training job larger."""

    resources: Amounts
    require: dict[str, list[str]]
    instances: int
    elastic: bool
    jobs: list[str]  # the first few
    like: str | None  # a node of the smallest known shape that takes them; null if there is none


class NodeDemand(Struct, kw_only=True):
    """How many more nodes like this one the demand needs; and how many on top of those training could use."""

    like: str
    resources: Amounts
    labels: dict[str, str]
    nodes: int
    elastic_nodes: int


class Autoscaling(Struct, kw_only=True):
    """A removable node runs nothing but daemons, has no volume, and is kept for no waiting job."""

    demand: list[Demand]
    shapes: list[NodeDemand]
    removable: list[str]


class Explanation(Struct, kw_only=True):
    """Why a job waits or where it ran. `lines` are for people; `facts` hold the same as data."""

    job: str
    uid: str | None
    state: JobState
    code: str | None
    lines: list[str]
    facts: dict[str, Any] = {}


def seconds(time: int | None) -> float | None:
    return None if time is None else time / SECOND


def job_view(job: Job) -> JobView:
    """Works for a live job, and for one from `Changes.ended`."""
    spec, verdict = job.spec, job.end or job.ending
    reason: Reason | None = verdict.reason if verdict else job.why_waiting
    view = JobView(
        name=spec.name,
        uid=job.uid,
        state=job.state,
        type=spec.type,
        pool=spec.pool,
        owner=job.owner,
        principal=job.principal,
        priority=spec.priority,
        version=job.version,
        labels=spec.labels,
        instances=job.instances,
        waiting=0 if verdict else job.slots.count(WAITING) + job.slots.count(RESTING),
        running=len(job.runs),
        succeeded=job.slots.count(SUCCEEDED),
        failed=job.slots.count(FAILED),
        resources=json_resources(spec.groups[-1].resources),
        submitted=job.submitted / SECOND,
        started=seconds(job.started),
        finished=seconds(job.finished),
        exit_code=job.end.exit_code if job.end else None,
        code=reason.code if reason else None,
        reason=reason.text if reason else None,
        schedule=spec.schedule.cron if spec.schedule else None,
    )
    if job.rollout and not job.end:
        view.ready = sum(run.is_available for run in job.runs.values())
        view.rollout = "paused" if job.rollout.paused else "complete" if job.rollout.done else "progressing"
    if job.pace and spec.training:
        _add_training(view, job.pace, spec.training)
    return view


def _add_training(view: JobView, pace: Pace, training: Training) -> None:
    view.min_instances, view.max_instances = training.min_instances, training.max_instances
    if view.state == "succeeded":
        view.progress = 1.0
    elif pace.reported or training.work:
        view.progress = pace.reported or None
        if pace.rate and view.state == "running" and (pace.measurements or training.work):
            view.expected_finish = pace.since / SECOND + max(0.0, 1 - pace.progress) / pace.rate


def run_view(job_name: str, run: Run, ended: RunsEnded | None = None, end: int | None = None) -> RunView:
    """A live run, or with `ended` and `end`, the event that ended it and that event's time.

    Everyone sees a live run alike, so why it is being stopped never quotes the manifest.
    """
    reason = ended.reason if ended else public_reason(run.stop.reason) if run.stop else None
    return RunView(
        id=run.id,
        job=job_name,
        instance=run.instance,
        attempt=run.attempt,
        version=run.version,
        node=run.node,
        gpus=device_numbers(run.gpus),
        state="ended" if ended else "stopping" if run.stop else "running",
        start=run.started / SECOND,
        end=seconds(end),
        outcome=ended.outcome if ended else None,
        exit_code=ended.exit_code if ended else None,
        reason=reason.text if reason else None,
        ready=run.is_available and not ended,
        ports=run.ports or {},
    )


def node_view(state: State, node: Node) -> NodeView:
    spec, usage, runs = node.spec, node.usage, state.runs_on[node.spec.name]
    return NodeView(
        name=spec.name,
        state=_node_state(node, bool(runs)),
        since=node.since / SECOND,
        resources=json_resources(spec.resources),
        used=json_resources(_resources_held(state, runs.values())),
        runs=len(runs),
        labels=spec.labels,
        taints=spec.taints,
        address=spec.address,
        runtime=spec.runtime,
        isolation=spec.isolation,
        confinement=spec.confinement,
        admins_only=spec.admins_only,
        max_tasks=spec.task_slots,
        failed_gpus=list(spec.failed_gpus),
        gpu_memory=spec.gpu_memory,
        usage=json_resources({"cpu": usage.cpu, "memory": usage.memory, "gpu": usage.gpu}) if usage else None,
        drain_deadline=seconds(node.drain_deadline),
        reclaimed=node.reclaimed,
        written_off_at=seconds(node.written_off_at),
    )


def node_condition(node: Node) -> NodeCondition:
    return "ready" if node.is_open else "closed" if node.up else "lost"


def _node_state(node: Node, busy: bool) -> NodeState:
    if not node.up:
        return "lost"
    if node.drain_deadline is not None:
        return "draining" if busy else "drained"
    return "cordoned" if node.spec.cordoned else "ready"


def _resources_held(state: State, runs: Iterable[Run]) -> Resources:
    held: Counter[str] = Counter()
    for run in runs:
        held.update(state.jobs[run.job].resources_of(run))
    return dict(sorted(held.items()))

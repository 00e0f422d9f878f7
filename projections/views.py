"""Jobs, runs, nodes and pools as queries show them: amounts in cores, bytes and devices, times in epoch seconds."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from paceline.events.decisions import JobState, Reason, RunOutcome, RunsEnded
from paceline.events.specs import SECOND, Resources, device_numbers
from paceline.events.units import json_resources
from paceline.projections.state import FAILED, RESTING, SUCCEEDED, WAITING, Job, Node, Run, State

Amounts = dict[str, int | float]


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


class JobView(Struct, kw_only=True):
    """`reason` says why the job waits or how it ended. A rejected job has no uid."""

    name: str
    uid: str | None = None
    state: JobState
    type: str = "batch"
    pool: str | None = None
    owner: str = ""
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


class NodeView(Struct, kw_only=True):
    name: str
    state: Literal["ready", "lost"]
    since: float
    resources: Amounts
    used: Amounts
    runs: int
    labels: dict[str, str]
    taints: dict[str, str]
    address: str


class PoolView(Struct, kw_only=True):
    """Amounts and job counts include the pools below. `demand` is what waits and could start."""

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
    return JobView(
        name=spec.name,
        uid=job.uid,
        state=job.state,
        type=spec.type,
        pool=spec.pool,
        owner=job.owner,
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
    )


def run_view(job_name: str, run: Run, ended: RunsEnded | None = None, end: int | None = None) -> RunView:
    """A live run, or with `ended` and `end`, the event that ended it and that event's time."""
    reason = ended.reason if ended else run.stop.reason if run.stop else None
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
    )


def node_view(state: State, node: Node) -> NodeView:
    spec, runs = node.spec, state.runs_on[node.spec.name]
    return NodeView(
        name=spec.name,
        state="ready" if node.up else "lost",
        since=node.since / SECOND,
        resources=json_resources(spec.resources),
        used=json_resources(resources_held(state, runs.values())),
        runs=len(runs),
        labels=spec.labels,
        taints=spec.taints,
        address=spec.address,
    )


def resources_held(state: State, runs: Iterable[Run]) -> Resources:
    held: Counter[str] = Counter()
    for run in runs:
        held.update(state.jobs[run.job].resources_of(run))
    return dict(sorted(held.items()))

"""The live state of a cell: what the journal's decisions add up to. Ended jobs are not part of it."""

from collections.abc import Iterable

from msgspec import Struct, field

from paceline.events.decisions import JobEnded, JobEnding, JobState, Reason, RoomKept, RunOutcome
from paceline.events.specs import (
    DEFAULT_POOL,
    ROOT_POOL,
    JobSpec,
    NodeSpec,
    PoolSpec,
    Resources,
    Settings,
    job_uid,
)
from paceline.projections.recent_use import RecentUse

# An instance's state is one byte of `Job.slots`, so that a million of them are counted and searched in C.
WAITING, RESTING, RUNNING, SUCCEEDED, FAILED = range(5)


class Stop(Struct, frozen=True, array_like=True):
    outcome: RunOutcome
    reason: Reason
    since: int


class Run(Struct, gc=False, array_like=True):
    """One attempt of an instance on a node. `seq` is the round that placed it, and `gpus` a device mask."""

    id: int
    job: int
    instance: int
    attempt: int
    version: int
    node: str
    gpus: int
    started: int
    seq: int
    stop: Stop | None = None


class Job(Struct, kw_only=True):
    id: int
    version: int = 1
    specs: dict[int, JobSpec]  # the current version, and older ones that still have runs
    owner: str
    principal: str
    request: str
    submitted: int
    started: int | None = None
    finished: int | None = None
    after: list[int] = []  # the jobs it waits for; empty once it is released
    slots: bytearray
    attempts: list[int]  # by instance; it never shrinks, so an attempt number is never used twice
    failures: dict[int, int] = {}
    resting: dict[int, int] = {}  # instance to the end of its backoff
    runs: dict[int, Run] = {}
    waiting_since: int
    why_waiting: Reason | None = None
    kept: RoomKept | None = None
    kept_since: int = 0
    no_hold_until: int = 0
    exit_code: int | None = None  # of its latest failed run, else 0 once a run succeeded
    failure: Reason | None = None
    ending: JobEnding | None = None
    end: JobEnded | None = None

    @property
    def spec(self) -> JobSpec:
        return self.specs[self.version]

    @property
    def name(self) -> str:
        return self.spec.name

    @property
    def uid(self) -> str:
        return job_uid(self.spec.name, self.id)

    @property
    def instances(self) -> int:
        return len(self.slots)

    @property
    def state(self) -> JobState:
        if self.end:
            return self.end.state
        return "running" if self.runs else "pending"

    def span(self, group: int) -> tuple[int, int]:
        """The first instance of a group, and one past its last."""
        groups = self.spec.groups
        first = sum(earlier.instances for earlier in groups[:group]) if group else 0
        return first, len(self.slots) if group == len(groups) - 1 else first + groups[group].instances

    def resources_of(self, run: Run) -> Resources:
        return self.specs[run.version].group_of(run.instance).resources


class Node(Struct, kw_only=True):
    spec: NodeSpec
    order: int  # its place among the nodes by first joining, which breaks ties in placement
    up: bool = True
    since: int = 0


class Pool(Struct, kw_only=True):
    spec: PoolSpec
    recent_use: dict[str, RecentUse] = {}  # by owner, kept only while the order is `fair`


class Cell(Struct, kw_only=True):
    """The part of the state that belongs to no job, node or pool."""

    seq: int = 0
    time: int = 0
    settings: Settings = Settings()
    next_job: int = 1
    next_run: int = 1
    next_node: int = 0


class Changes(Struct):
    """What differs since the last `State.take_changes`. A key that is no longer in the state was removed."""

    jobs: set[int] = set()
    nodes: set[str] = set()
    pools: set[str] = set()
    ended: list[Job] = []


class State(Struct, kw_only=True):
    """Store `cell`, `jobs`, `nodes` and `pools`; `restore` derives the rest."""

    cell: Cell = field(default_factory=Cell)
    jobs: dict[int, Job] = {}
    nodes: dict[str, Node] = {}
    pools: dict[str, Pool] = field(
        default_factory=lambda: {name: Pool(spec=PoolSpec(name=name)) for name in (ROOT_POOL, DEFAULT_POOL)}
    )
    by_name: dict[str, Job] = {}
    runs: dict[int, Run] = {}
    runs_on: dict[str, dict[int, Run]] = {}
    changes: Changes = field(default_factory=Changes)

    @classmethod
    def restore(cls, cell: Cell, jobs: Iterable[Job], nodes: Iterable[Node], pools: Iterable[Pool]) -> "State":
        state = cls(cell=cell)
        state.pools.update((pool.spec.name, pool) for pool in pools)
        for node in sorted(nodes, key=lambda node: node.order):
            state.nodes[node.spec.name] = node
            state.runs_on[node.spec.name] = {}
        for job in sorted(jobs, key=lambda job: job.id):
            state.jobs[job.id] = state.by_name[job.name] = job
            state.runs.update(job.runs)
            for run in job.runs.values():
                state.runs_on[run.node][run.id] = run
        return state

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def find_job(self, reference: str) -> Job | None:
        """The live job with this name or uid."""
        job = self.by_name.get(reference.partition("@")[0])
        return job if job and ("@" not in reference or job.uid == reference) else None

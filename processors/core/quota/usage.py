"""What each pool uses, waits for, is entitled to and may still take."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from paceline.events.specs import ROOT_POOL, PoolSpec, lineage, parent_pool
from paceline.processors.core.base.arrays import (
    NEVER,
    NOBODY,
    STOPPING,
    UNEVICTABLE,
    Flags,
    Floats,
    Ints,
    grown,
    widened,
)
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.quota import charges, share_kernels
from paceline.processors.core.quota.share_kernels import (
    ANY_WORK,
    LEAVING,
    NOMINATED,
    NON_PREEMPTIBLE,
    NON_PREEMPTIBLE_WORK,
    UNLIMITED,
    USAGE_ROWS,
    USED,
    WANTED,
    FairShare,
    Shares,
    Tree,
)
from paceline.processors.core.quota.tree import PoolTree
from paceline.projections.state import Job, Pool, Run

POOL = np.dtype(
    [
        ("parent", "i8"),
        ("first_child", "i8"),
        ("last_child", "i8"),
        ("share", "f8"),
        ("lowest_priority", "i8"),  # of its preemptible runs
        ("top_job", "i8"),  # the job that has its backfill reservation, or 0
        ("top_entry", "i8"),  # of that job, in the queue
        ("backfill_start", "i8"),
        ("lend", "?"),
    ],
    align=True,
)


class Bound(NamedTuple):
    """What keeps a pool from taking more: the limit of `scope`, or reservations of others below `scope`."""

    scope: str
    column: int
    is_limit: bool
    non_preemptible: bool
    short: float


class PoolUsage:
    """A pool keeps its row for good, so that runs and scheduling classes can refer to it."""

    def __init__(self, pools: dict[str, Pool], tree: PoolTree, cluster: Cluster) -> None:
        self._specs, self._pool_tree, self._cluster = pools, tree, cluster
        self.resources, self.devices = cluster.columns.names, cluster.columns.devices
        self.index: dict[str, int] = {}
        self.names: list[str] = []
        self.pools = self._pool_rows = np.zeros(0, POOL)
        self.amounts = self._amount_rows = np.zeros((0, USAGE_ROWS, len(cluster.columns)))
        self.top_jobs: dict[int, Job] = {}  # by pool row, the job that has the pool's backfill reservation
        self.active: set[int] = set()  # the jobs that count as running, of those with a `JobRow`
        self.running_jobs: Counter[str] = Counter()  # by pool with `max_running_jobs`
        self.owners: defaultdict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(self.amounts.shape[1:]))
        self.version = 0  # changes whenever a fair share may have
        self._priorities: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._fair_shares: dict[bool, int] = {}
        self._runs_version = 0
        self._charged: list[bytes] = []
        self._refunded: list[bytes] = []
        self._counted: dict[str, bool] = {}  # the limiting pools, and whether each counts by owner
        self.configure()

    def widen(self, width: int) -> None:
        """`configure` must follow."""
        self._amount_rows = widened(self._amount_rows, width)
        self.amounts = self._cluster.pool_usage = self._amount_rows[: len(self.amounts)]
        self.owners.update({key: widened(amounts, width) for key, amounts in self.owners.items()})

    def configure(self) -> set[str]:
        """Take in the pools' specs. Gives the pools with a new kind of limit, whose counts start from nothing."""
        for name in self._specs:  # by creation, so that a cache that is loaded later gives them the same rows
            self._row(name)
        names = [ROOT_POOL]
        spans = []
        for name in names:
            children = sorted(self._pool_tree.children[name])
            spans.append((len(names), len(names) + len(children)))
            names += children
        order = np.array([self._row(name) for name in names], np.int64)
        specs = [self._specs[name].spec for name in names]
        self.pools["parent"][order] = [self.index[parent_pool(name)] for name in names]
        self.pools["first_child"][order], self.pools["last_child"][order] = zip(*spans, strict=True)
        self.pools["share"][order] = [spec.share for spec in specs]
        self.pools["lend"][order] = [spec.lend for spec in specs]
        resources, (rows, _, width) = self.resources, self.amounts.shape
        reservation, limit, waiting = np.zeros((3, rows, width))
        reservation[order] = [self._cluster.columns.amounts(self._pool_tree.reservation(name)) for name in names]
        limit[order] = [[spec.limit.get(resource, UNLIMITED) for resource in resources] for spec in specs]
        self.tree = Tree(order, self.pools, reservation, limit, self.amounts, waiting, np.zeros(width))
        self.shares = Shares(*np.zeros((3, rows, width)))
        self._whole: Floats | None = None
        self._fair_share = {future: _blank_fair_share(rows, width) for future in (False, True)}
        # With pools that are gone, whose last jobs may have yet to be refunded.
        self._limiting_pools = {name: tuple(self._limiting(name)) for name in self.names}
        self.is_bounded = any(spec.limit or not spec.lend for spec in specs)  # for preemptible work
        self.limited = [name for name in names if self._limiting_pools[name]]
        self.version += 1
        before, limiting = self._counted, (spec for specs in self._limiting_pools.values() for spec in specs)
        self._counted = {spec.name: bool(spec.user_limit) for spec in limiting}
        changed = {name for name, _ in before.items() ^ self._counted.items()}
        for name in changed:
            self.running_jobs.pop(name, None)
        for key in [key for key in self.owners if key[0] in changed]:
            del self.owners[key]
        return changed & self._counted.keys()

    def limiting_pools(self, pool: str) -> tuple[PoolSpec, ...]:
        """The pools at or above this one that limit each owner or the number of running jobs."""
        return self._limiting_pools.get(pool, ())

    def top_entry(self, pool: str) -> int:
        row = self.index[pool]
        entry: int = self.pools["top_entry"].item(row) if row in self.top_jobs else NOBODY
        return entry

    def charge(self, pool: str, owner: str, change: Floats, running_jobs: int) -> None:
        """Add to a leaf pool's usage."""
        self.amounts[self.index[pool]] += change
        self.charge_limits(pool, owner, change, running_jobs)
        self.version += 1

    def recharge(self, old: bytes, new: bytes) -> None:
        """Replace a job's charge. The amounts show it only after `catch_up`, and limits only by `charge_limits`."""
        self._refunded.append(old)
        self._charged.append(new)

    def catch_up(self) -> None:
        self._cluster.catch_up()
        if self._runs_version != self._cluster.runs_version:
            self._runs_version, self.version = self._cluster.runs_version, self.version + 1
        if self._charged:
            charges.book(self.amounts, b"".join(self._charged), b"".join(self._refunded))
            self._charged, self._refunded = [], []
            self.version += 1

    def suppose_charged(self, trial: Trial, job: Job, amounts: Ints, rows: list[int], running_jobs: int = 0) -> None:
        change = np.zeros(self.amounts.shape[1:])
        change[rows] = amounts
        self.charge(job.template.pool, job.owner, change, running_jobs)
        trial.callback(self.charge, job.template.pool, job.owner, -change, -running_jobs)

    def suppose_nominated(self, trial: Trial, job: Job, amounts: Ints, running_jobs: int = 0) -> None:
        rows = [NOMINATED] if job.template.preemptible else [NOMINATED, NON_PREEMPTIBLE]
        self.suppose_charged(trial, job, amounts, rows, running_jobs)

    def suppose_drained(self, trial: Trial, job: Job, runs: list[Run]) -> None:
        """These runs on closed nodes are stopping. They free quota, but no resources that others could use."""
        cluster = self._cluster
        slots = cluster.slots([run.id for run in runs])
        held, non_preemptible = cluster.tables.holding[slots], cluster.runs["evictable"][slots] == UNEVICTABLE
        trial.callback(np.copyto, self.tree.stranded, self.tree.stranded.copy())
        self.tree.stranded[:] = cluster.use_on_closed_nodes(stopping=False) - held.sum(axis=0)
        self.suppose_charged(trial, job, held.sum(axis=0), [LEAVING])
        self.suppose_charged(trial, job, -held[non_preemptible].sum(axis=0), [NON_PREEMPTIBLE])

    def charge_limits(self, pool: str, owner: str, change: Floats, running_jobs: int) -> None:
        for spec in self.limiting_pools(pool):
            self.charge_limit(spec, owner, change, running_jobs)

    def charge_limit(self, spec: PoolSpec, owner: str, change: Floats, running_jobs: int) -> None:
        self.running_jobs[spec.name] += running_jobs
        if spec.user_limit:
            self.owners[spec.name, owner] += change
            if not np.count_nonzero(self.owners[spec.name, owner]):
                del self.owners[spec.name, owner]

    def count_evictable(self, pool: int, priority: int, runs: int) -> None:
        counts = self._priorities[pool]
        counts[priority] = count = counts.get(priority, 0) + runs
        if not count:
            del counts[priority]
        elif count != runs:  # the priority was there and stays
            return
        self.pools["lowest_priority"][pool] = min(counts, default=NEVER)
        if not counts:
            del self._priorities[pool]

    def anything_evictable(self) -> bool:
        return bool(self._priorities)

    def entitle(self, could_start: dict[int, Floats]) -> None:
        """Work out entitlements. `could_start` replaces what waits in pools that limit owners or running jobs."""
        self.tree.waiting[:], self.tree.stranded[:] = self.amounts[:, WANTED], self._cluster.use_on_closed_nodes()
        for pool, amounts in could_start.items():
            self.tree.waiting[pool] = amounts
        share_kernels.entitle(self.tree, self._cluster.capacity, self.shares)
        self._whole = None
        self.version += 1

    @property
    def whole_entitlements(self) -> Floats:
        """Rounded down to whole cores and devices."""
        if self._whole is None:
            self._whole = np.empty_like(self.shares.entitled)
            share_kernels.round_all_down(self.shares.entitled, self._whole)
        return self._whole

    def fair_share(self, future: bool = False) -> FairShare:
        """As things are, or as they will be once the runs that are stopping have gone."""
        if self._fair_shares.get(future) != self.version:
            share_kernels.measure_fair_share(self.tree, self.shares, float(not future), self._fair_share[future])
            self._fair_shares[future] = self.version
        return self._fair_share[future]

    def fair_share_to_measure(self, future: bool = False) -> tuple[FairShare, bool]:
        """For a kernel that will bring it up to date if it must, which the flag says."""
        is_stale, self._fair_shares[future] = self._fair_shares.get(future) != self.version, self.version
        return self._fair_share[future], is_stale

    def owner_headroom(self, spec: PoolSpec, owner: str, future: bool = False) -> Floats:
        limit = np.array([spec.user_limit.get(resource, UNLIMITED) for resource in self.resources], float)
        own = self.owners.get((spec.name, owner))
        return limit if own is None else limit - own[USED] - own[NOMINATED] + future * own[LEAVING]

    def bound(self, pool: str, amounts: Ints | Floats, non_preemptible: bool, future: bool = False) -> Bound | None:
        """The lowest pool that keeps this one from taking these amounts, if any does."""
        fair_share = self.fair_share(future)
        for work in (ANY_WORK, NON_PREEMPTIBLE_WORK)[: 1 + non_preemptible]:
            lacking = (amounts > 0) & (amounts > fair_share.headroom[self.index[pool], work])
            for column in np.flatnonzero(lacking).tolist():
                return self._trace(fair_share, pool, work, column, float(amounts[column]))
        return None

    def unreserved(self, pool: str, column: int) -> float:
        """The capacity less what is reserved by the pools that are neither above nor under this one."""
        reserved, left = self.shares.reserved[:, column], self._cluster.capacity[column]
        for name in lineage(pool):
            parent = self.pools[self.pools["parent"][self.index[name]]]
            siblings = self.tree.order[parent["first_child"] : parent["last_child"]]
            left -= reserved[siblings].sum() - reserved[self.index[name]]
        return float(left)

    def held_with_devices(self, pool: str, below_priority: int) -> Ints:
        """All that the pool's runs of a lower priority hold, if they hold a device."""
        runs, holding = self._cluster.runs, self._cluster.tables.holding
        lower = (runs["pool"] == self.index[pool]) & (runs["priority"] < below_priority) & (runs["node"] != NOBODY)
        held = holding[np.flatnonzero(lower & (runs["ends"] != STOPPING))]
        amounts: Ints = held[held[:, self.devices].any(axis=1)].sum(axis=0)
        return amounts

    def below(self, scope: str) -> Flags:
        """Which rows are this pool or lie under it."""
        inside = np.zeros(len(self.pools), bool)
        names = [scope]
        for name in names:
            inside[self.index[name]] = True
            names += self._pool_tree.children[name]
        return inside

    def _trace(self, fair_share: FairShare, pool: str, work: int, column: int, amount: float) -> Bound:
        short = amount - fair_share.headroom[self.index[pool], work, column]
        for name in lineage(pool):
            row = self.index[name]
            if amount > self.tree.limit[row, column] - fair_share.use[row, column]:
                return Bound(name, column, True, False, short)
        own_idle = 0.0
        for name in lineage(pool):
            row = self.index[name]
            taken = fair_share.taken[row, work, column]
            if amount > self.tree.limit[row, column] - taken + own_idle:
                return Bound(name, column, False, work == NON_PREEMPTIBLE_WORK, short)
            if work == NON_PREEMPTIBLE_WORK or not self.pools["lend"][row]:
                own_idle += max(0.0, self.shares.reserved[row, column] - taken)
        return Bound(ROOT_POOL, column, False, work == NON_PREEMPTIBLE_WORK, short)

    def _limiting(self, pool: str) -> list[PoolSpec]:
        specs = (self._specs[name].spec for name in lineage(pool) if name in self._specs)
        return [spec for spec in specs if spec.user_limit or spec.max_running_jobs is not None]

    def _row(self, name: str) -> int:
        if name not in self.index:
            row = self.index[name] = len(self.names)
            self.names.append(name)
            self._pool_rows, self._amount_rows = grown(self._pool_rows, row + 1), grown(self._amount_rows, row + 1)
            self.pools, self.amounts = self._pool_rows[: row + 1], self._amount_rows[: row + 1]
            self._cluster.pool_usage = self.amounts
            about = self.pools[row]
            about["lowest_priority"], about["top_entry"] = NEVER, NOBODY
        return self.index[name]


def _blank_fair_share(rows: int, width: int) -> FairShare:
    use, below_limits, owed = np.zeros((3, rows, width))
    taken, headroom = np.zeros((2, rows, 2, width))
    return FairShare(use, taken, headroom, below_limits, owed, np.zeros(rows))

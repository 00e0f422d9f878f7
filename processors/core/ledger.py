"""The pools' accounts: what each uses, waits for, is entitled to and may still take."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from paceline.events.specs import ROOT_POOL, PoolSpec, parent_pool
from paceline.processors.core import share_kernels
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.pool_tree import PoolTree, lineage
from paceline.processors.core.share_kernels import (
    ANY_WORK,
    BOOK_ROWS,
    FIRM,
    FIRM_WORK,
    LEAVING,
    PROMISED,
    UNLIMITED,
    USED,
    WANTED,
    Shares,
    Standing,
    Tree,
)
from paceline.processors.core.tables import NEVER, NOBODY, UNEVICTABLE, Flags, Floats, Ints, grown
from paceline.projections.state import Job, Pool, Run

POOL = np.dtype(
    [
        ("parent", "i8"),
        ("first_child", "i8"),
        ("last_child", "i8"),
        ("share", "f8"),
        ("turn", "i8"),  # breaks ties of rank: whoever began to wait or was last served earliest goes first
        ("lowest_priority", "i8"),  # of its preemptible runs
        ("holder_lane", "i8"),
        ("hold_start", "i8"),
        ("review_at", "i8"),  # when its hold must be chosen again
        ("lend", "?"),
        ("may_hold", "?"),
    ],
    align=True,
)

TrialPost = Callable[[str, str, Ints | Floats, list[int], int], None]


class Bound(NamedTuple):
    """What keeps a pool from taking more: the limit of `scope`, or reservations of others below `scope`."""

    scope: str
    column: int
    is_limit: bool
    firm: bool
    short: float


class Ledger:
    """A pool keeps its row for as long as the ledger lives, so that runs and lanes can refer to it."""

    def __init__(self, pools: dict[str, Pool], hierarchy: PoolTree, fleet: Fleet) -> None:
        self._specs, self._hierarchy, self._fleet = pools, hierarchy, fleet
        self.index: dict[str, int] = {}
        self.names: list[str] = []
        self.pools = self._pool_rows = np.zeros(0, POOL)
        self.book = self._book_rows = np.zeros((0, BOOK_ROWS, len(fleet.columns)))
        self.running_jobs: Counter[str] = Counter()  # by pool with `max_running_jobs`
        self.owners: defaultdict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(self.book.shape[1:]))
        self.version = 0  # changes whenever a standing may have
        self._priorities: defaultdict[int, Counter[int]] = defaultdict(Counter)
        self._turns = 0
        self._standings: dict[bool, int] = {}
        self.configure()

    def configure(self) -> None:
        """Take in the pools' specs. Accounts by owner and counts of running jobs start from nothing again."""
        names = [ROOT_POOL]
        spans = []
        for name in names:
            children = sorted(self._hierarchy.children[name])
            spans.append((len(names), len(names) + len(children)))
            names += children
        order = np.array([self._row(name) for name in names], np.int64)
        specs = [self._specs[name].spec for name in names]
        self.pools["parent"][order] = [self.index[parent_pool(name)] for name in names]
        self.pools["first_child"][order], self.pools["last_child"][order] = zip(*spans, strict=True)
        self.pools["share"][order] = [spec.share for spec in specs]
        self.pools["lend"][order] = [spec.lend for spec in specs]
        resources, (rows, _, width) = self._fleet.columns.names, self.book.shape
        reservation, limit, waiting = np.zeros((3, rows, width))
        reservation[order] = [self._fleet.columns.amounts(self._hierarchy.reservation(name)) for name in names]
        limit[order] = [[spec.limit.get(resource, UNLIMITED) for resource in resources] for spec in specs]
        self.tree = Tree(order, self.pools, reservation, limit, self.book, waiting, np.zeros(width))
        self.shares = Shares(*np.zeros((3, rows, width)))
        self._standing = {future: _blank_standing(rows, width) for future in (False, True)}
        self._capping = {name: tuple(self._capping_pools(name)) for name in names}
        self.running_jobs.clear()
        self.owners.clear()
        self.version += 1

    def capping(self, pool: str) -> tuple[PoolSpec, ...]:
        """The pools at or above this one that limit each owner or the number of running jobs."""
        return self._capping.get(pool, ())

    def post(self, pool: str, owner: str, change: Floats, running_jobs: int) -> None:
        """Add to a leaf pool's book."""
        self.book[self.index[pool]] += change
        self.post_caps(pool, owner, change, running_jobs)
        self.version += 1

    @contextmanager
    def on_trial(self) -> Iterator[TrialPost]:
        """Gives a function that adds amounts to rows of a pool's book, until the trial is over."""
        posted: list[tuple[str, str, Floats, int]] = []

        def post(pool: str, owner: str, amounts: Ints | Floats, rows: list[int], running_jobs: int) -> None:
            change = np.zeros(self.book.shape[1:])
            change[rows] = amounts
            self.post(pool, owner, change, running_jobs)
            posted.append((pool, owner, -change, -running_jobs))

        try:
            yield post
        finally:
            for undoing in posted:
                self.post(*undoing)

    @contextmanager
    def once_gone(self, job: Job, runs: list[Run]) -> Iterator[None]:
        """Try the future standing without these runs on closed nodes, whose room nobody inherits."""
        fleet, stranded = self._fleet, self.tree.stranded.copy()
        slots = fleet.slots([run.id for run in runs])
        held, firm = fleet.tables.holding[slots], fleet.runs["evictable"][slots] == UNEVICTABLE
        self.tree.stranded[:] = fleet.use_on_closed_nodes(stopping=False) - held.sum(axis=0)
        try:
            with self.on_trial() as post:
                post(job.spec.pool, job.owner, held.sum(axis=0), [LEAVING], 0)
                post(job.spec.pool, job.owner, -held[firm].sum(axis=0), [FIRM], 0)
                yield
        finally:
            self.tree.stranded[:] = stranded

    def post_caps(self, pool: str, owner: str, change: Floats, running_jobs: int) -> None:
        for spec in self.capping(pool):
            self.running_jobs[spec.name] += running_jobs
            if spec.user_limit:
                self.owners[spec.name, owner] += change
                if not self.owners[spec.name, owner].any():
                    del self.owners[spec.name, owner]

    def count_evictable(self, pool: int, priority: int, jobs: int) -> None:
        counts = self._priorities[pool]
        counts[priority] += jobs
        if not counts[priority]:
            del counts[priority]
        self.pools["lowest_priority"][pool] = min(counts, default=NEVER)
        if not counts:
            del self._priorities[pool]

    def anything_evictable(self) -> bool:
        return bool(self._priorities)

    def review_holds(self, pools: int | Ints | Flags) -> None:
        """Have the next placement pass choose these pools' holds again."""
        self.pools["review_at"][pools] = 0

    def take_turn(self, pool: int) -> None:
        self._turns += 1
        self.pools["turn"][pool] = self._turns

    def entitle(self, could_start: dict[int, Floats]) -> None:
        """Work out entitlements. `could_start` replaces the waiting amounts of pools where caps hold some back."""
        self.tree.waiting[:], self.tree.stranded[:] = self.book[:, WANTED], self._fleet.use_on_closed_nodes()
        for pool, amounts in could_start.items():
            self.tree.waiting[pool] = amounts
        share_kernels.entitle(self.tree, self._fleet.capacity, self.shares)
        self.version += 1

    def standing(self, future: bool = False) -> Standing:
        """As things are, or as they will be once the runs that are stopping have gone."""
        if self._standings.get(future) != self.version:
            share_kernels.stand(self.tree, self.shares, float(not future), self._standing[future])
            self._standings[future] = self.version
        return self._standing[future]

    def owner_allowance(self, spec: PoolSpec, owner: str, future: bool = False) -> Floats:
        limit = np.array([spec.user_limit.get(resource, UNLIMITED) for resource in self._fleet.columns.names], float)
        book = self.owners.get((spec.name, owner))
        return limit if book is None else limit - book[USED] - book[PROMISED] + future * book[LEAVING]

    def bound(self, pool: str, amounts: Ints | Floats, firm: bool, future: bool = False) -> Bound | None:
        """The lowest pool that keeps this one from taking these amounts, if any does."""
        standing = self.standing(future)
        for work in (ANY_WORK, FIRM_WORK)[: 1 + firm]:
            lacking = (amounts > 0) & (amounts > standing.allowance[self.index[pool], work])
            for column in np.flatnonzero(lacking).tolist():
                return self._trace(standing, pool, work, column, float(amounts[column]))
        return None

    def below(self, scope: str) -> Flags:
        """Which rows are this pool or lie under it."""
        inside = np.zeros(len(self.pools), bool)
        names = [scope]
        for name in names:
            inside[self.index[name]] = True
            names += self._hierarchy.children[name]
        return inside

    def _trace(self, standing: Standing, pool: str, work: int, column: int, amount: float) -> Bound:
        short = amount - standing.allowance[self.index[pool], work, column]
        for name in lineage(pool):
            row = self.index[name]
            if amount > self.tree.limit[row, column] - standing.use[row, column]:
                return Bound(name, column, True, False, short)
        own_idle = 0.0
        for name in lineage(pool):
            row = self.index[name]
            taken = standing.taken[row, work, column]
            if amount > self.tree.limit[row, column] - taken + own_idle:
                return Bound(name, column, False, work == FIRM_WORK, short)
            if work == FIRM_WORK or not self.pools["lend"][row]:
                own_idle += max(0.0, self.shares.reserved[row, column] - taken)
        return Bound(ROOT_POOL, column, False, work == FIRM_WORK, short)

    def _capping_pools(self, pool: str) -> list[PoolSpec]:
        specs = (self._specs[name].spec for name in lineage(pool))
        return [spec for spec in specs if spec.user_limit or spec.max_running_jobs is not None]

    def _row(self, name: str) -> int:
        if name not in self.index:
            row = self.index[name] = len(self.names)
            self.names.append(name)
            self._pool_rows, self._book_rows = grown(self._pool_rows, row + 1), grown(self._book_rows, row + 1)
            self.pools, self.book = self._pool_rows[: row + 1], self._book_rows[: row + 1]
            about = self.pools[row]
            about["lowest_priority"], about["holder_lane"], about["review_at"] = NEVER, NOBODY, NEVER
        return self.index[name]


def _blank_standing(rows: int, width: int) -> Standing:
    use, below_limits, owed = np.zeros((3, rows, width))
    taken, allowance = np.zeros((2, rows, 2, width))
    return Standing(use, taken, allowance, below_limits, owed, np.zeros(rows))

"""The lines of the queue, and what each one's owner may still start."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import NOBODY, grown
from paceline.processors.core.fit.filters import Selector
from paceline.processors.core.fit.selectors import Selectors
from paceline.processors.core.queue.table import LINE, OWNER_HEADROOM, QUEUED, SUM_ROWS
from paceline.processors.core.quota.share_kernels import UNLIMITED
from paceline.processors.core.quota.usage import PoolUsage

SPARE_LINES = 64  # empty ones are kept, as their pools will mostly need them again


class LineKey(NamedTuple):
    pool: str
    priority: int
    preemptible: bool
    type: str
    selector: Selector
    constrained: bool
    restarting: bool
    owner: str | None  # only where the order or a limit goes by owner
    unstarted: bool  # only there too


class Lines:
    def __init__(self, usage: PoolUsage, selectors: Selectors) -> None:
        self._usage, self._selectors = usage, selectors
        self.rows: dict[LineKey, int] = {}
        self.about, self.sums = np.zeros(0, LINE), np.zeros((0, SUM_ROWS, len(usage.resources)))
        self.pools = np.zeros(0, QUEUED)
        self.of_pool: defaultdict[str, dict[LineKey, int]] = defaultdict(dict)
        self.of_owner: defaultdict[str, dict[LineKey, int]] = defaultdict(dict)
        self._spare: list[int] = []
        self._full: set[str] = set()  # the pools that are at their `max_running_jobs`
        self._charged: set[tuple[str, str]] = set()  # by pool and owner, since their limits were last applied

    def add_pools(self, count: int) -> None:
        known, self.pools = len(self.pools), grown(self.pools, count)[:count]
        self.pools["first_line"][known:] = NOBODY

    def open(self, key: LineKey) -> int:
        """The arrays may be new ones afterwards."""
        if not self._spare:
            self._make_room()
        row = self._spare.pop()
        self.about[row], self.sums[row] = 0, 0
        self.sums[row, OWNER_HEADROOM] = UNLIMITED
        line = self.about[row]
        line["pool"], line["root"], line["bit"] = self._usage.index[key.pool], NOBODY, self._selectors.bit(key.selector)
        line["priority"], line["non_preemptible"] = key.priority, not key.preemptible
        line["constrained"], line["restarting"] = key.constrained, key.restarting
        line["training"] = key.type == "training"
        line["by_owner"], line["unstarted"] = key.owner is not None, key.unstarted
        self._link(key, row)
        if key.owner is not None:
            self.note_charge(key.pool, key.owner)
            line["too_many_jobs"] = key.unstarted and any(
                spec.name in self._full for spec in self._usage.limiting_pools(key.pool)
            )
        return row

    def waiting(self, pool: str) -> Iterator[tuple[LineKey, int]]:
        """A pool's lines that have entries."""
        entries = self.about["entries"]
        return ((key, row) for key, row in self.of_pool.get(pool, {}).items() if entries[row])

    def set_recent_use(self, pool: str, owner: str, recent_share: float) -> None:
        """Under the order `fair`."""
        for key, row in self.of_owner.get(owner, {}).items():
            if key.pool == pool:
                self.about["recent_use"][row] = recent_share

    def note_charge(self, pool: str, owner: str) -> None:
        self._charged.add((pool, owner))

    def note_new_limits(self) -> None:
        self._charged.update((key.pool, owner) for owner, lines in self.of_owner.items() for key in lines)
        self._full.clear()
        self.about["untried"] |= self.about["too_many_jobs"]
        self.about["too_many_jobs"] = False

    def apply_limits(self) -> list[int]:
        """Bring the lines up to date with what their owners and pools run. Gives the pools that may start more."""
        if not self._charged:
            return []
        usage, about, charged, self._charged = self._usage, self.about, self._charged, set()
        raised, full = np.zeros(len(about), bool), set(self._full)
        for spec in {spec.name: spec for pool, _ in charged for spec in usage.limiting_pools(pool)}.values():
            is_full = spec.max_running_jobs is not None and usage.running_jobs[spec.name] >= spec.max_running_jobs
            (full.add if is_full else full.discard)(spec.name)
        if full != self._full:
            self._full, below = full, np.zeros(len(usage.pools), bool)
            for name in full:
                below |= usage.below(name)
            too_many = about["unstarted"] & below[about["pool"]]
            raised, about["too_many_jobs"] = about["too_many_jobs"] & ~too_many, too_many
        for owner in {owner for _, owner in charged}:
            for key, row in self.of_owner.get(owner, {}).items():
                left = [usage.owner_headroom(spec, owner) for spec in usage.limiting_pools(key.pool) if spec.user_limit]
                headroom = np.min(left, axis=0) if left else UNLIMITED
                raised[row] |= (headroom > self.sums[row, OWNER_HEADROOM]).any()
                self.sums[row, OWNER_HEADROOM] = headroom
        about["untried"] |= raised
        pools: list[int] = about["pool"][raised].tolist()
        return pools

    def _link(self, key: LineKey, row: int) -> None:
        pool = self.pools[self.about["pool"][row]]
        self.about["next"][row], pool["first_line"] = pool["first_line"], row
        self.rows[key] = self.of_pool[key.pool][key] = row
        if key.owner is not None:
            self.of_owner[key.owner][key] = row

    def _make_room(self) -> None:
        known, entries = len(self.about), self.about["entries"]
        if known < 2 * np.count_nonzero(entries) + SPARE_LINES:
            self.about, self.sums = grown(self.about, known + 1), grown(self.sums, known + 1)
            self._spare = list(reversed(range(known, len(self.about))))
        else:
            self.drop_empty()

    def drop_empty(self) -> None:
        entries = self.about["entries"]
        kept = [(key, row) for key, row in self.rows.items() if entries[row]]
        self._spare = np.flatnonzero(entries == 0).tolist()
        self.pools["first_line"] = NOBODY
        for index in (self.rows, self.of_pool, self.of_owner):
            index.clear()
        for key, row in kept:
            self._link(key, row)

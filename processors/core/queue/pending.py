"""The queue of waiting jobs. An entry is known by its row in the arrays."""

from collections.abc import Iterable

import numpy as np

from paceline.processors.core.base.arrays import NEVER, NOBODY, UNUSED, Ints, grown, widened
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.selectors import Selectors
from paceline.processors.core.jobs.asks import Ask, Part, total
from paceline.processors.core.queue import order_kernels, tree_kernels
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.lines import LineKey, Lines
from paceline.processors.core.queue.memory import QueueMemory
from paceline.processors.core.queue.order import recent_share
from paceline.processors.core.queue.room_kernels import ROOMS_PER_NODE, blank_rooms
from paceline.processors.core.queue.search_kernels import blank_query
from paceline.processors.core.queue.table import CLASS, ENTRY, OWNER_HEADROOM, SMALLEST, TOTALS, QueueTable
from paceline.processors.core.quota.share_kernels import UNLIMITED
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, State

LONGEST_BATCH = 1 << 15  # of the numbers that wait for the kernel

# How many times its amounts count as demand; the instances of its group and how many of those an empty cluster would
# fit, or two zeros if the queue need not watch that; and whether a kernel can place it.
Terms = tuple[float, int, int, bool]


class Queue:
    def __init__(
        self, state: State, cluster: Cluster, usage: PoolUsage, selectors: Selectors, memory: QueueMemory
    ) -> None:
        self._state, self._cluster, self.usage, self._selectors, self.memory = state, cluster, usage, selectors, memory
        self.lines = lines = Lines(usage, selectors)
        self.size = 0  # in entries
        self.largest = 1  # the most instances that any has had
        width, totals = len(usage.resources), np.array([(0, NOBODY, 0, 0, 0)], TOTALS)
        self.table = QueueTable(
            entries=np.zeros(0, ENTRY),
            bounds=np.zeros((0, 3, width), np.float32),
            classes=np.zeros(0, CLASS),
            needs=np.zeros((0, 2, width), np.int64),
            lines=lines.about,
            sums=lines.sums,
            pools=lines.pools,
            turns=memory.pools,
            totals=totals,
            stack=np.zeros(0, np.int64),
        )
        self._rooms, self._query = blank_rooms(0, width), blank_query(width)
        self.unweighed: set[tuple[str, str]] = set()  # pools and owners, for `catch_up`
        self._spare: list[int] = []
        self._changes: list[int] = []  # and what goes with them, for `write`
        self._keys_and_wanted: list[float] = []
        self._of_several_groups: dict[int, Ask] = {}

    @property
    def waiting_pools(self) -> int:
        return int(self.table.totals["pools"][0])

    def begin_epoch(self) -> None:
        """Give out the pools' turns, the selectors' bits and the owners' weights by the state alone."""
        self.lines.drop_empty()
        about, turns = self.table.lines, self.memory.pools
        turns["turn"], turns["review_at"] = 0, NEVER
        for key, line in sorted(self.lines.rows.items(), key=lambda each: self.earliest_job(each[1]).id):
            about["bit"][line], pool = self._selectors.bit(key.selector), self.usage.index[key.pool]
            if not turns["turn"][pool]:
                self.take_turn(pool)
                self.memory.review_backfill(pool)
        about["untried"] = about["told_of_quota"] = True
        self.weigh_owners()

    def weigh_owner(self, pool: str, owner: str) -> None:
        """Note an owner's recent use, if the pool has the order `fair`."""
        if self._state.pools[pool].spec.order == "fair":
            self.lines.set_recent_use(pool, owner, recent_share(self._state, self._cluster, pool, owner))

    def weigh_owners(self) -> None:
        entries = self.table.lines["entries"]
        for owner, lines in self.lines.of_owner.items():
            for pool in {key.pool for key, line in lines.items() if entries[line]}:
                self.weigh_owner(pool, owner)

    def context(self) -> tuple[Context, bool]:
        """For a kernel, which must measure the fair share first if the flag says so."""
        cluster, usage = self._cluster, self.usage
        if len(self._rooms.about) < ROOMS_PER_NODE * len(cluster) + 3:
            self._rooms = blank_rooms(2 * len(cluster), len(cluster.columns))
        self._selectors.mark_nodes()
        fair, is_stale = usage.fair_share_to_measure()
        return Context(cluster.tables, self.table, usage.tree, usage.shares, fair, self._rooms, self._query), is_stale

    def widen(self, width: int) -> list[int]:
        """Have a column for each resource. Gives the jobs whose entries must be put again."""
        table, lines = self.table, self.lines
        known, lines.sums = lines.sums.shape[-1], widened(lines.sums, width)
        lines.sums[:, OWNER_HEADROOM, known:] = UNLIMITED
        bounds, needs = widened(table.bounds, width), widened(table.needs, width)
        self.table = table._replace(bounds=bounds, needs=needs, sums=lines.sums)
        self._rooms, self._query = blank_rooms(0, width), blank_query(width)
        return [ask.job.id for ask in self._of_several_groups.values()]

    def add_pools(self) -> None:
        """Have a row for each of the pools."""
        self.memory.add_pools(len(self.usage.pools))
        self.lines.add_pools(len(self.usage.pools))
        self.table = self.table._replace(pools=self.lines.pools, turns=self.memory.pools)

    def put(self, old: int, key: LineKey, ask: Ask, order: float, terms: Terms) -> int:
        """Enqueue an ask in place of the `old` entry, if that is not NOBODY. Gives its entry."""
        job, part, several = ask.job, ask.parts[0], len(ask.parts) > 1
        size, count, smallest, amounts = 1, part.size, part.need, part.need
        if ask.whole:
            size, count, amounts = sum(each.size for each in ask.parts), 1, total(ask.parts)
            smallest = np.min([each.need for each in ask.parts], axis=0) if several else smallest
        only_job = job.id if key.constrained or key.restarting or several else 0
        entry = self._begin_put(old, key, job, part.group)
        self._changes += count, size, ask.whole, only_job, *terms[1:], *smallest.tolist(), *amounts.tolist()
        self._keys_and_wanted += order, terms[0]
        self.largest = max(self.largest, size * count)
        if several:
            self._of_several_groups[entry] = ask
        return entry

    def put_one(self, old: int, key: LineKey, job: Job, order: float, need: tuple[int, ...], is_simple: bool) -> int:
        """The same, for a plain job of one instance that an empty cluster would fit."""
        entry = self._begin_put(old, key, job, 0)
        self._changes += 1, 1, False, 0, 1, 1, is_simple, *need, *need
        self._keys_and_wanted += order, 1.0
        return entry

    def _begin_put(self, entry: int, key: LineKey, job: Job, group: int) -> int:
        line, limit = self.lines.rows.get(key), job.template.time_limit
        if line is None or len(self._changes) > LONGEST_BATCH:
            self.write()
        if line is None:
            line = self.lines.open(key)
            self.table = self.table._replace(lines=self.lines.about, sums=self.lines.sums)
        if entry == NOBODY:
            entry, self.size = self._spare.pop() if self._spare else self.size, self.size + 1
        elif self._of_several_groups:
            self._of_several_groups.pop(entry, None)
        self._changes += entry, line, job.id, group, NEVER if limit is None else limit, job.waiting_since
        return entry

    def remove(self, entry: int) -> None:
        self._changes.append(~entry)
        self._spare.append(entry)
        self.size -= 1
        if self._of_several_groups:
            self._of_several_groups.pop(entry, None)

    def write(self) -> None:
        """The arrays show what was put and removed only after this."""
        if not self._changes:
            return
        if (rows := self.size + len(self._spare) + 2) > len(self.table.entries):
            fields = ("entries", "bounds", "classes", "needs", "stack")
            self.table = self.table._replace(**{field: grown(getattr(self.table, field), rows) for field in fields})
        changes, numbers = np.array(self._changes, np.int64), np.array(self._keys_and_wanted, np.float64)
        self._changes, self._keys_and_wanted = [], []
        tree_kernels.write(self.table, self.usage.pools, changes, numbers)

    def job(self, entry: int) -> Job:
        return self._state.jobs[self.table.entries["job"].item(entry)]

    def holds(self, entry: int, job: Job) -> bool:
        """Whether the row is still an entry of this job."""
        about = self.table.entries[entry]
        return bool(about["count"] and about["job"] == job.id)

    def group(self, entry: int) -> int:
        """Of a gang, the first."""
        group: int = self.table.entries["group"].item(entry)
        return group

    def ask(self, entry: int) -> Ask:
        if entry in self._of_several_groups:
            return self._of_several_groups[entry]
        table = self.table
        about = table.entries[entry]
        job_class, need = table.classes[about["job_class"]], table.needs[about["job_class"], SMALLEST].copy()
        part = Part(int(about["group"]), need, int(job_class["size"] * about["count"]))
        return Ask(self._state.jobs[int(about["job"])], (part,), bool(job_class["whole"]))

    def class_of(self, entry: int) -> np.void:
        """Its row, until the queue next changes."""
        job_class: np.void = self.table.classes[self.table.entries["job_class"][entry]]
        return job_class

    def like_entries(self, entry: int, most: int) -> list[int]:
        """It, and those after it in its class."""
        found = np.empty(most, np.int64)
        entries: list[int] = found[: order_kernels.like_entries(self.table, entry, found)].tolist()
        return entries

    def first_entries(self, lines: Iterable[int], most: int = NEVER) -> Ints:
        """Of some lines of one pool, in order."""
        rows = np.fromiter(lines, np.int64)
        found = np.empty(min(most, self.table.lines["entries"][rows].sum()), np.int64)
        return found[: order_kernels.first_entries(self.table, rows, found)]

    def earliest_job(self, line: int) -> Job:
        return self.job(self.table.entries["earliest"][self.table.lines["root"][line]])

    def is_ahead(self, entry: int, pool: str) -> bool:
        """Whether it is not behind its pool's top job."""
        top = self.usage.top_entry(pool)
        return top == NOBODY or tree_kernels.is_ahead(self.table, entry, top)

    def take_turn(self, pool: int) -> None:
        self.table.totals["turns"] += 1
        self.memory.pools["turn"][pool] = self.table.totals["turns"][0]

    def catch_up(self) -> None:
        self.write()
        while self.unweighed:
            self.weigh_owner(*self.unweighed.pop())
        if raised := self.lines.apply_limits():
            self.memory.pools["exhausted_in"][raised] = 0

    def tell_again(self) -> None:
        """What jobs were told may quote a limit that has changed."""
        table = self.table
        table.lines["told_under"] = 0
        if table.lines["told_of_quota"].any():
            table.entries["told"][: self.size + len(self._spare)] = UNUSED

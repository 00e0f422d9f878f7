"""The nodes, the runs on them and the room that is kept, as arrays."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from paceline.events.specs import DEVICE, TASK_SLOTS, NodeSpec
from paceline.processors.core import room_kernels, run_kernels
from paceline.processors.core.columns import Columns
from paceline.processors.core.labels import Labels
from paceline.processors.core.tables import (
    DEVICE_SLOTS,
    GPU,
    NEVER,
    NOBODY,
    NODE,
    RUN,
    STOPPING,
    TASKS,
    Ints,
    Records,
    Sight,
    Tables,
    grown,
)
from paceline.projections.state import Run


class RunTerms(NamedTuple):
    pool: int
    ends: int
    started: int
    priority: int
    evictable: int


class Openings(NamedTuple):
    """The nodes on which room may have appeared since the last placement pass."""

    nodes: Records
    room: Ints


class Fleet:
    def __init__(self, columns: Columns, labels: Labels) -> None:
        self.columns = columns
        self.labels = labels
        self.names: list[str] = []
        self.index: dict[str, int] = {}
        self.capacity = np.zeros(len(columns))  # of all open nodes; floats, as the sum can pass 63 bits
        self.largest = [1] * len(columns)  # the most of each resource that any node has had
        self.scale = np.ones(len(columns))
        self.widest = 0  # the most GPUs that any node has had
        self.opened: set[int] = set()
        blank = np.zeros((0, len(columns)), np.int64)
        self.tables = Tables(
            np.zeros(0, NODE),
            *(blank.copy(), blank.copy(), blank.copy(), blank.copy()),
            np.zeros((0, DEVICE_SLOTS), np.int32),
            np.zeros(0, RUN),
            blank,
            np.zeros((room_kernels.SCRATCH_ROWS, max(DEVICE_SLOTS, len(columns))), np.int64),
        )
        self._closed: set[int] = set()
        self._failed: dict[int, list[int]] = {}  # withdrawn devices, by node
        self._slot_of: dict[int, int] = {}
        self._spare_slots: list[int] = []
        self._slots_used = 0

    def __len__(self) -> int:
        return len(self.names)

    @property
    def nodes(self) -> Records:
        return self.tables.nodes[: len(self.names)]

    @property
    def runs(self) -> Records:
        """Every slot that was ever used. A spare one has no node, and ends NEVER."""
        return self.tables.runs[: self._slots_used]

    def indexes(self, names: Iterable[str]) -> Ints:
        return np.array(list(map(self.index.__getitem__, names)), np.int64)

    def reserve(self, nodes: int, runs: int) -> None:
        """Have rows for this many in all. Growing step by step would copy the tables again and again."""
        t = self.tables
        if nodes > len(t.nodes):
            fields = ("nodes", "capacity", "free", "promised", "held", "devices")
            self.tables = t = t._replace(**{field: grown(getattr(t, field), nodes) for field in fields})
        if runs > len(t.runs):
            self.tables = t._replace(runs=grown(t.runs, runs), holding=grown(t.holding, runs))

    def set_node(self, spec: NodeSpec, is_open: bool) -> None:
        node = self.index.get(spec.name)
        if node is None:
            node = self._add_node(spec.name)
        t = self.tables
        capacity = np.array(self.columns.amounts(spec.resources | {TASK_SLOTS: spec.task_slots}), np.int64)
        gpus = capacity[GPU] // DEVICE
        failed = [device for device in sorted(set(spec.failed_gpus)) if 0 <= device < gpus]
        self.widest = max(self.widest, int(gpus))
        capacity[GPU] -= len(failed) * DEVICE
        if failed or node in self._failed:
            t.devices[node, self._failed.pop(node, [])] += DEVICE
            t.devices[node, failed] -= DEVICE
            self._failed[node] = failed
        if node not in self._closed:
            self.capacity -= t.capacity[node]
        self._closed.add(node)
        if is_open:
            self._closed.remove(node)
            self.opened.add(node)
            self.capacity += capacity
        t.free[node] += capacity - t.capacity[node]
        t.capacity[node] = capacity
        about = t.nodes[node]
        about["gpus"], about["stamp"] = gpus, about["stamp"] + 1
        amounts = capacity.tolist()
        about["kind"] = hash(tuple(amounts))  # of integers, so the same in every process
        if (largest := list(map(max, self.largest, amounts))) != self.largest:
            self.largest, self.scale = largest, 1 / np.array(largest, np.float64)
        self.scale[TASKS] = 0  # task slots bound a node, but are not packed
        self.labels.set_node(node, spec, is_open)

    def use_on_closed_nodes(self, stopping: bool = True) -> Ints | int:
        if not self._closed:
            return 0
        closed = np.fromiter(self._closed, np.int64, len(self._closed))
        use: Ints = (self.tables.capacity[closed] - self.tables.free[closed]).sum(axis=0)
        if not stopping:
            leaving = np.flatnonzero((self.runs["ends"] == STOPPING) & np.isin(self.runs["node"], closed))
            use -= self.tables.holding[leaving].sum(axis=0)
        return use

    def refresh_welcome(self) -> None:
        if self.labels.stale:
            self.nodes["welcome"] = self.labels.welcome()
            self.nodes["stamp"] += 1

    def add_runs(self, runs: Sequence[Run], need: Ints, terms: RunTerms) -> None:
        ids, slots, index = [run.id for run in runs], self._take_slots(len(runs)), self.index
        self._slot_of.update(zip(ids, slots, strict=True))
        rows = np.array([slots, ids, [index[run.node] for run in runs], [run.gpus for run in runs]], np.int64)
        run_kernels.add_runs(self.tables, rows, need, tuple(terms))  # type: ignore[arg-type]

    def mark_stopping(self, runs: Iterable[int]) -> None:
        slots = self.slots(runs)
        self.opened.update(self.tables.runs["node"][slots].tolist())
        run_kernels.mark_stopping(self.tables, slots)

    def remove_runs(self, runs: Iterable[int]) -> None:
        spare = list(map(self._slot_of.pop, runs))
        slots = np.array(spare, np.int64)
        self.opened.update(self.tables.runs["node"][slots].tolist())
        run_kernels.remove_runs(self.tables, slots)
        self._spare_slots += spare

    def slots(self, runs: Iterable[int]) -> Ints:
        return np.array(list(map(self._slot_of.__getitem__, runs)), np.int64)

    def promise(self, nodes: Ints, needs: Ints, sign: int) -> None:
        """Keep room for one instance of each row of `needs`, or with a sign of -1 give it up."""
        np.add.at(self.tables.promised, nodes, sign * needs)
        np.add.at(self.tables.nodes["promises"], nodes, sign)

    def hold(self, nodes: Ints, needs: Ints, pool: int, start: int) -> None:
        np.add.at(self.tables.held, nodes, needs)
        self.tables.nodes["hold_pool"][nodes], self.tables.nodes["hold_start"][nodes] = pool, start

    def drop_hold(self, nodes: Ints) -> None:
        self.tables.held[nodes], self.tables.nodes["hold_pool"][nodes] = 0, NOBODY

    def room(self, node: int, sight: Sight) -> tuple[list[int], list[int]]:
        """A node's free amounts and devices as a job would see them."""
        room_kernels.look(self.tables, node, sight)
        scratch, gpus = self.tables.scratch, self.tables.nodes["gpus"][node]
        return scratch[room_kernels.ROOM, : len(self.columns)].tolist(), scratch[room_kernels.SLOTS, :gpus].tolist()

    def openings(self) -> Openings:
        self.refresh_welcome()
        nodes = np.fromiter(self.opened, np.int64, len(self.opened))
        room = np.empty((len(nodes), 2, len(self.columns) + 2), np.int64)
        room_kernels.measure_openings(self.tables, nodes, room)
        return Openings(self.tables.nodes.take(nodes), room)

    def _add_node(self, name: str) -> int:
        node = self.index[name] = len(self.names)
        self.names.append(name)
        self.reserve(node + 1, 0)
        about = self.tables.nodes[node]
        about["first_run"], about["hold_pool"], about["earliest"] = NOBODY, NOBODY, NEVER
        self.tables.devices[node] = DEVICE
        return node

    def _take_slots(self, count: int) -> list[int]:
        keep = max(0, len(self._spare_slots) - count)
        slots = self._spare_slots[keep:]
        del self._spare_slots[keep:]
        first = self._slots_used
        self._slots_used += count - len(slots)
        slots += range(first, self._slots_used)
        self.reserve(0, self._slots_used)
        return slots

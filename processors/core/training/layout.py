"""Where a pool's training jobs go once their sizes are chosen. It is tried on the arrays, and undone."""

from collections import Counter

import numpy as np

from paceline.events.specs import RACK_LABEL, SECOND
from paceline.processors.core import run_kernels
from paceline.processors.core.asks import Part, latest_end
from paceline.processors.core.fitting import usual_search
from paceline.processors.core.labels import UNLABELLED
from paceline.processors.core.score_kernels import BEST_FIT, PER_INSTANCE, SPREAD
from paceline.processors.core.tables import GPU, MANY, STOPPING, Ints, Sight
from paceline.processors.core.training.pacing import estimate_of, fewest_nodes, pace_of
from paceline.processors.core.training.sizes import members
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run

ACROSS_RACKS_SPEED = 0.95  # assumed, as reports do not tell racks apart
RACKS_TRIED = 3
NOWHERE = np.zeros(0, np.int64)


class Arrangement:
    """One job's part of a layout: the runs that stay and leave, and the nodes and devices of those to come."""

    def __init__(self, world: World, job: Job) -> None:
        self.job, self.need = job, world.fleet.columns.held_by(job.spec, 0)
        self.staying = members(job)
        self.leaving: list[Run] = []
        self.nodes = self.gpus = NOWHERE

    @property
    def size(self) -> int:
        return len(self.staying) + len(self.nodes)


class Layout:
    def __init__(self, world: World, sight: Sight) -> None:
        self._world, self._fleet, self._sight = world, world.fleet, sight._replace(horizon=STOPPING)
        self.arrangements: dict[int, Arrangement] = {}
        self.scattered = False  # whether a job is left that more room would let it gather
        self._shifts: list[tuple[Ints, Ints, Ints, int]] = []

    def arrange(self, sizes: list[tuple[Job, int]]) -> dict[int, int]:
        """Shrink, grow and gather. Gives the size reached by each job that could not grow as far as it should."""
        try:
            changes = [(self._of(job), size) for job, size in sizes if size or job.runs]
            for each, size in changes:
                self._shrink(each, size)
            growing = [(each, size) for each, size in changes if size > each.size]
            for each, size in sorted(growing, key=lambda pair: -(pair[1] - pair[0].size) * pair[0].need[GPU]):
                self._grow(each, size)
            short = {each.job.id: each.size for each, size in growing if each.size < size}
            for each, _ in () if short else changes:
                self._gather(each)
            return short
        finally:
            self._undo(0)

    def _of(self, job: Job) -> Arrangement:
        self.arrangements[job.id] = Arrangement(self._world, job)
        return self.arrangements[job.id]

    def _shift(self, nodes: Ints, gpus: Ints, need: Ints, sign: int) -> None:
        run_kernels.shift(self._fleet.tables, nodes, gpus, need, sign)
        self._shifts.append((nodes, gpus, need, sign))

    def _undo(self, keep: int) -> None:
        while len(self._shifts) > keep:
            nodes, gpus, need, sign = self._shifts.pop()
            run_kernels.shift(self._fleet.tables, nodes, gpus, need, -sign)

    def _vacate(self, each: Arrangement, runs: list[Run]) -> None:
        gone = {run.id for run in runs}
        each.staying, each.leaving = [run for run in each.staying if run.id not in gone], each.leaving + runs
        self._shift(
            self._fleet.indexes(run.node for run in runs), np.array([r.gpus for r in runs], np.int64), each.need, 1
        )

    def _shrink(self, each: Arrangement, size: int) -> None:
        """Leave the nodes with the fewest of its instances, and of those the emptiest, so that room adds up."""
        if size < len(each.staying):
            here, free = Counter(run.node for run in each.staying), self._fleet.tables.free[:, GPU]
            order = sorted(each.staying, key=lambda r: (here[r.node], -free[self._fleet.index[r.node]], r.node, -r.id))
            self._vacate(each, order[: len(order) - size])

    def _counts(self, each: Arrangement) -> Ints:
        own = np.concatenate([self._fleet.indexes(run.node for run in each.staying), each.nodes])
        return np.bincount(own, minlength=len(self._fleet))

    def _find(self, each: Arrangement, count: int, only: Ints | None) -> tuple[Ints, Ints]:
        """On its own nodes first, then on as few others as will do, in its own racks if it can."""
        own, racks = self._counts(each) > 0, self._fleet.labels.domains(RACK_LABEL)
        bias = own * -PER_INSTANCE * (count + 1) - (np.bincount(racks, own)[racks] > 0) * PER_INSTANCE / 2
        search = usual_search(self._world.state, each.job, (Part(0, each.need, count),), False, self._sight_of(each))
        score = BEST_FIT if search.score == SPREAD else search.score
        search = search._replace(score=score, gather=True, bias=bias, staying=each.staying)
        spots = self._world.fitter.find(search if only is None else search._replace(only={0: only}))
        return (spots[0].nodes, spots[0].gpus) if spots else (NOWHERE, NOWHERE)

    def _room(self, each: Arrangement) -> Ints:
        fitter = self._world.fitter
        caps = np.minimum(self._fleet.labels.caps(fitter.selector(each.job)), MANY >> 20)
        return fitter.room_by_node(each.need, caps, self._sight_of(each))

    def _sight_of(self, each: Arrangement) -> Sight:
        return self._sight._replace(ends=latest_end(each.job, self._world.now))

    def _grow(self, each: Arrangement, size: int) -> None:
        count, racks = size - each.size, self._fleet.labels.domains(RACK_LABEL)
        nodes, gpus = self._find(each, count, None)
        if not each.staying and len(np.unique(racks[nodes])) > 1:
            for rack in self._racks_with_room(self._room(each), count):
                other = self._find(each, count, (racks == rack) * MANY)
                if len(other[0]) >= len(nodes) and len(np.unique(other[0])) <= len(np.unique(nodes)):
                    nodes, gpus = other
                    break
        self._settle(each, nodes, gpus)

    def _settle(self, each: Arrangement, nodes: Ints, gpus: Ints) -> None:
        each.nodes, each.gpus = nodes, gpus
        self._shift(nodes, gpus, each.need, -1)

    def _racks_with_room(self, room: Ints, count: int, own: Ints | None = None) -> list[int]:
        """Where most of the job already is first, and then the roomiest."""
        racks = self._fleet.labels.domains(RACK_LABEL)
        totals = np.bincount(racks, room)
        totals[UNLABELLED] = 0
        order = np.lexsort((-totals, -np.bincount(racks, np.zeros(len(racks)) if own is None else own)))
        return [int(rack) for rack in order[totals[order] >= count][:RACKS_TRIED]]

    def _gather(self, each: Arrangement) -> None:
        """Bring a job onto the fewest nodes, or failing a gain there into one rack, by moving the fewest instances."""
        used = {self._fleet.index[run.node] for run in each.staying}.union(each.nodes.tolist())
        if len(used) < 2 or not each.need[GPU]:
            return
        size, racks = each.size, self._fleet.labels.domains(RACK_LABEL)
        fewest = fewest_nodes(self._world, each.job, size)
        split = len(used) > fewest
        if not (split or len({racks[node] for node in used}) > 1) or not self._pays(each, split):
            return
        mark, before = len(self._shifts), (each.staying, each.leaving, each.nodes, each.gpus)
        self._shift(each.nodes, each.gpus, each.need, 1)
        each.nodes = each.gpus = NOWHERE
        own = self._counts(each)
        room = own + self._room(each)
        scopes = [racks == rack for rack in self._racks_with_room(room, size, own)] + [room > 0] * split
        choices = [nodes for scope in scopes if (nodes := _best_nodes(room * scope, own, fewest, size)) is not None]
        if choices:
            chosen = np.zeros(len(own), bool)
            chosen[max(choices, key=lambda nodes: own[nodes].sum())] = True
            moving = [run for run in each.staying if not chosen[self._fleet.index[run.node]]]
            self._vacate(each, moving)
            self._settle(each, *self._find(each, size - each.size, chosen * MANY))
        if each.size < size:
            self.scattered = True
            self._undo(mark)
            each.staying, each.leaving, each.nodes, each.gpus = before

    def _pays(self, each: Arrangement, split: bool) -> bool:
        """Whether it would finish sooner for the move. One that is being resized anyway pays nothing more."""
        estimate, pace, now = estimate_of(each.job), pace_of(each.job), self._world.now
        fast = estimate.packed[each.size]
        slow = estimate.split[each.size] if split else fast * ACROSS_RACKS_SPEED
        resizing = each.leaving or len(each.nodes) or pace.resized == now
        cost = 0 if resizing else self._world.state.cell.settings.resize_cost / SECOND
        return bool(estimate.remaining(pace.progress_at(now)) * (fast - slow) > cost * fast * slow)


def _best_nodes(room: Ints, own: Ints, count: int, size: int) -> Ints | None:
    """At most `count` nodes with room for `size` instances, holding as many of the job's present ones as it can."""
    chosen: list[int] = np.lexsort((-own, -room))[:count].tolist()
    if room[chosen].sum() < size:
        return None
    for node in sorted(set(np.flatnonzero(own * room).tolist()) - set(chosen), key=lambda node: (-own[node], node)):
        spare = room[chosen].sum() + room[node] - size
        worse = [other for other in chosen if own[other] < own[node] and room[other] <= spare]
        if worse:
            chosen[chosen.index(min(worse, key=lambda other: (own[other], room[other])))] = node
    return np.array(chosen)

"""Where a pool's training jobs go once their sizes are chosen. It changes nothing."""

from collections import Counter

import numpy as np

from paceline.events.specs import RACK_LABEL, SECOND
from paceline.processors.core.base.arrays import GPU, MANY, Ints, NodeView
from paceline.processors.core.base.resources import Columns
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster.labels import UNLABELLED
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.retries import avoiding_failures
from paceline.processors.core.fit.score_kernels import BEST_FIT, PER_INSTANCE, SPREAD
from paceline.processors.core.fit.search import Fit, usual_search
from paceline.processors.core.jobs.asks import Part
from paceline.processors.core.jobs.elastic_range import members
from paceline.processors.core.queue.pending import Queue
from paceline.processors.core.queue.top_job import training_view
from paceline.processors.core.training.progress import estimate_of, fewest_nodes, status_of
from paceline.projections.state import Job, Run, State

ACROSS_RACKS_SPEED = 0.95  # assumed, as reports do not tell racks apart
RACKS_TRIED = 3
NOWHERE = np.zeros(0, np.int64)


class Arrangement:
    """One job's part of a layout: the runs that stay and leave, and the nodes and devices of those to come."""

    def __init__(self, columns: Columns, job: Job) -> None:
        self.job, self.need = job, columns.held_by(job, 0)
        self.staying = members(job)
        self.leaving: list[Run] = []
        self.nodes = self.gpus = NOWHERE

    @property
    def size(self) -> int:
        return len(self.staying) + len(self.nodes)


class Layout:
    def __init__(self, state: State, cluster: Cluster, queue: Queue, fit: Fit) -> None:
        self._state, self._cluster, self._queue, self._fit = state, cluster, queue, fit
        self.arrangements: dict[int, Arrangement] = {}
        self.scattered = False  # whether a job is left that more free resources would bring together

    def arrange(self, sizes: list[tuple[Job, int]]) -> dict[int, int]:
        """Shrink, grow and gather. Gives the size reached by each job that could not grow as far as it should."""
        with Trial() as trial:
            changes = [(self._of(job), size) for job, size in sizes if size or job.runs]
            for each, size in changes:
                self._shrink(trial, each, size)
            growing = [(each, size) for each, size in changes if size > each.size]
            for each, size in sorted(growing, key=_turn_to_grow):
                self._grow(trial, each, size)
            short = {each.job.id: each.size for each, size in growing if each.size < size}
            for each, _ in () if short else changes:
                self._gather(trial, each)
            return short

    def _of(self, job: Job) -> Arrangement:
        self.arrangements[job.id] = Arrangement(self._cluster.columns, job)
        return self.arrangements[job.id]

    def _vacate(self, trial: Trial, each: Arrangement, runs: list[Run]) -> None:
        gone = {run.id for run in runs}
        each.staying, each.leaving = [run for run in each.staying if run.id not in gone], each.leaving + runs
        nodes, gpus = self._cluster.indexes(run.node for run in runs), np.array([run.gpus for run in runs], np.int64)
        self._cluster.suppose_freed(trial, nodes, gpus, each.need)

    def _shrink(self, trial: Trial, each: Arrangement, size: int) -> None:
        """Leave the nodes with the fewest of its instances, and of those the emptiest, so that free GPUs add up."""
        if size < len(each.staying):
            here, free = Counter(run.node for run in each.staying), self._cluster.tables.free[:, GPU]
            order = sorted(
                each.staying, key=lambda r: (here[r.node], -free[self._cluster.index[r.node]], r.node, -r.id)
            )
            self._vacate(trial, each, order[: len(order) - size])

    def _counts(self, each: Arrangement) -> Ints:
        own = np.concatenate([self._cluster.indexes(run.node for run in each.staying), each.nodes])
        return np.bincount(own, minlength=len(self._cluster))

    def _find(self, each: Arrangement, count: int, only: Ints | None) -> tuple[Ints, Ints]:
        """On its own nodes first, then on as few others as will do, in its own racks if it can."""
        own, racks = self._counts(each) > 0, self._cluster.labels.domains(RACK_LABEL)
        bias = own * -PER_INSTANCE * (count + 1) - (np.bincount(racks, own)[racks] > 0) * PER_INSTANCE / 2
        search = usual_search(self._state, each.job, (Part(0, each.need, count),), False, self._view_of(each))
        score = BEST_FIT if search.score == SPREAD else search.score
        search = search._replace(score=score, gather=True, bias=bias, staying=each.staying)
        search = avoiding_failures(self._state, self._cluster, search)
        placements = self._fit.find(search if only is None else search._replace(only={0: only}))
        return (placements[0].nodes, placements[0].gpus) if placements else (NOWHERE, NOWHERE)

    def _fitting(self, each: Arrangement) -> Ints:
        node_max = np.minimum(self._fit.node_max(each.job), MANY >> 20)
        return self._cluster.count_by_node(each.need, node_max, self._view_of(each))

    def _view_of(self, each: Arrangement) -> NodeView:
        return training_view(self._queue, each.job, self._state.cell.time)

    def _grow(self, trial: Trial, each: Arrangement, size: int) -> None:
        count, racks = size - each.size, self._cluster.labels.domains(RACK_LABEL)
        nodes, gpus = self._find(each, count, None)
        if not each.staying and len(np.unique(racks[nodes])) > 1:
            for rack in self._racks_that_fit(self._fitting(each), count):
                other = self._find(each, count, (racks == rack) * MANY)
                if len(other[0]) >= len(nodes) and len(np.unique(other[0])) <= len(np.unique(nodes)):
                    nodes, gpus = other
                    break
        self._settle(trial, each, nodes, gpus)

    def _settle(self, trial: Trial, each: Arrangement, nodes: Ints, gpus: Ints) -> None:
        each.nodes, each.gpus = nodes, gpus
        self._cluster.suppose_taken(trial, nodes, gpus, each.need)

    def _racks_that_fit(self, fitting: Ints, count: int, own: Ints | None = None) -> list[int]:
        """Where most of the job already is first, and then those that fit most."""
        racks = self._cluster.labels.domains(RACK_LABEL)
        totals = np.bincount(racks, fitting)
        totals[UNLABELLED] = 0
        order = np.lexsort((-totals, -np.bincount(racks, np.zeros(len(racks)) if own is None else own)))
        return [int(rack) for rack in order[totals[order] >= count][:RACKS_TRIED]]

    def _gather(self, trial: Trial, each: Arrangement) -> None:
        """Bring a job onto the fewest nodes, or failing a gain there into one rack, by moving the fewest instances."""
        used = {self._cluster.index[run.node] for run in each.staying}.union(each.nodes.tolist())
        if len(used) < 2 or not each.need[GPU]:
            return
        size, racks = each.size, self._cluster.labels.domains(RACK_LABEL)
        fewest = fewest_nodes(self._cluster, each.job, size)
        split = len(used) > fewest
        if not (split or len({racks[node] for node in used}) > 1) or not self._pays(each, split):
            return
        before = each.staying, each.leaving, each.nodes, each.gpus
        with Trial() as move:
            self._cluster.suppose_freed(move, each.nodes, each.gpus, each.need)
            each.nodes = each.gpus = NOWHERE
            own = self._counts(each)
            fitting = own + self._fitting(each)
            scopes = [racks == rack for rack in self._racks_that_fit(fitting, size, own)] + [fitting > 0] * split
            choices = [
                nodes for scope in scopes if (nodes := _best_nodes(fitting * scope, own, fewest, size)) is not None
            ]
            if choices:
                chosen = np.zeros(len(own), bool)
                chosen[max(choices, key=lambda nodes: own[nodes].sum())] = True
                self._vacate(move, each, [run for run in each.staying if not chosen[self._cluster.index[run.node]]])
                self._settle(move, each, *self._find(each, size - each.size, chosen * MANY))
            if each.size < size:
                self.scattered = True
                each.staying, each.leaving, each.nodes, each.gpus = before
            else:
                trial.adopt(move)

    def _pays(self, each: Arrangement, split: bool) -> bool:
        """Whether it would finish sooner for the move. One that is being resized anyway pays nothing more."""
        estimate, status, now = estimate_of(each.job), status_of(each.job), self._state.cell.time
        fast = estimate.packed[each.size]
        slow = estimate.split[each.size] if split else fast * ACROSS_RACKS_SPEED
        resizing = each.leaving or len(each.nodes) or status.resized == now
        cost = 0 if resizing else self._state.cell.settings.resize_cost / SECOND
        return bool(estimate.remaining(status.progress_at(now)) * (fast - slow) > cost * fast * slow)


def _turn_to_grow(pair: tuple[Arrangement, int]) -> tuple[int, int]:
    each, size = pair
    return -each.job.template.priority, -(size - each.size) * each.need[GPU]


def _best_nodes(fitting: Ints, own: Ints, count: int, size: int) -> Ints | None:
    """At most `count` nodes that fit `size` instances, holding as many of the job's present ones as it can."""
    chosen: list[int] = np.lexsort((-own, -fitting))[:count].tolist()
    if fitting[chosen].sum() < size:
        return None
    for node in sorted(set(np.flatnonzero(own * fitting).tolist()) - set(chosen), key=lambda node: (-own[node], node)):
        spare = fitting[chosen].sum() + fitting[node] - size
        worse = [other for other in chosen if own[other] < own[node] and fitting[other] <= spare]
        if worse:
            chosen[chosen.index(min(worse, key=lambda other: (own[other], fitting[other])))] = node
    return np.array(chosen)

"""Finds nodes and devices for a job's instances, under all its constraints. It changes nothing."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from paceline.events.specs import NODE_LABEL
from paceline.processors.core.base.arrays import MANY, NEVER, NOW, SOME_DAY, STOPPING, Flags, Floats, Ints, NodeView
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cluster import free_kernels
from paceline.processors.core.cluster.labels import UNLABELLED
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit import select_kernels
from paceline.processors.core.fit.filters import FILTERS, AffinityFilter, Neighbourhood, Selector
from paceline.processors.core.fit.gang_search import MAX_SIZES, Gang, GangSearch, by_size
from paceline.processors.core.fit.score_kernels import BEST_FIT, PER_INSTANCE, SPREAD, TIGHT, Mix, Rule
from paceline.processors.core.fit.select_kernels import Bounds, Work
from paceline.processors.core.fit.selectors import Selectors
from paceline.processors.core.fit.shape_mix import ShapeMix
from paceline.processors.core.jobs.asks import Part, is_constrained, pinned_nodes, total
from paceline.projections.state import Job, Run, State

SCORES: dict[str, int] = {"tight": TIGHT, "best-fit": BEST_FIT, "spread": SPREAD}
EMPTY_CLUSTER = NodeView(as_of=NEVER)
DOMAINS_TRIED = 32
NO_DOMAINS = np.zeros((0, 0), np.int64)


class Placement(NamedTuple):
    """Where instances of one group go."""

    group: int
    nodes: Ints
    gpus: Ints


class Search(NamedTuple):
    """What to look for. `only` bounds the instances on each node, by group or (under -1) for all groups."""

    job: Job
    parts: tuple[Part, ...]
    whole: bool
    view: NodeView
    score: int = BEST_FIT
    share: int = 1
    only: dict[int, Ints] | None = None
    bias: Floats | None = None
    staying: list[Run] | None = None  # the job's runs, if some are to leave before these start
    gather: bool = False  # on as few nodes as it can
    apart: bool = False  # on different nodes where it can
    avoided: Flags | None = None  # nodes to do without, if all the instances fit on others
    most: int = MANY  # of the instances of a search that is not whole, how many to place now
    forecast: bool = False  # a gang gets only a short search


def usual_search(state: State, job: Job, parts: tuple[Part, ...], whole: bool, view: NodeView) -> Search:
    """A search under the cell's strategy."""
    score = SCORES[state.cell.settings.placement]
    tight = score == TIGHT
    return Search(job, parts, whole, view, score, gather=tight and whole, apart=tight and job.rollout is not None)


class Fit:
    def __init__(self, state: State, cluster: Cluster, mix: ShapeMix) -> None:
        self._state, self._cluster, self._mix = state, cluster, mix
        self.selectors = Selectors(state.pools, cluster)
        self.watchers: defaultdict[str, set[int]] = defaultdict(set)  # by name, the jobs whose affinity rules have it
        self._gangs = GangSearch(cluster)
        self._work = _blank_work(0, 0)
        self._zeros = np.zeros(0)

    def node_max(self, job: Job) -> Ints:
        return self.selectors.node_max(self.selectors.of(job))

    def pinned_node_max(self, job: Job) -> Ints:
        """For the instances that can run on one node only."""
        return self.selectors.node_max(self.selectors.of(job)._replace(pinned=True))

    def is_plain(self, job: Job) -> bool:
        """Whether each node's free resources alone decide where the job fits."""
        return not is_constrained(job.template) and job.name not in self.watchers

    def neighbourhood(self, job: Job, view: NodeView) -> Neighbourhood:
        return Neighbourhood(self._state, self._cluster, job, self.watchers.get(job.name, ()), view.as_of)

    def find(self, search: Search) -> list[Placement]:
        """All the parts if the search is `whole`, or else as many instances as fit; nothing if none do."""
        if not all(self._cluster.columns.cover(search.job.resources[part.group]) for part in search.parts):
            return []
        if search.avoided is not None and (placements := self._find_elsewhere(search, search.avoided)):
            return placements
        self.work(sum(part.size for part in search.parts))
        for bounds in self.alternatives(search, search.view):
            placements = self._try(search, bounds)
            if not placements and search.whole and len(search.parts) > 1 and search.score != BEST_FIT:
                placements = self._try(search._replace(score=BEST_FIT, gather=False), bounds)
            if placements:
                return placements
        return self._search_gang(search) if search.whole and len(search.parts) > 1 else []

    def count(self, search: Search) -> int:
        """How many of the instances fit; for a whole search, all or none."""
        part = search.parts[0]
        if len(search.parts) > 1 or not self.is_plain(search.job):
            forecast = STOPPING < search.view.as_of < SOME_DAY
            return sum(len(placement.nodes) for placement in self.find(search._replace(forecast=forecast)))
        if not self._cluster.columns.cover(search.job.resources[part.group]):
            return 0
        self.work(0)
        node_max, tables = self._limited(search, self.node_max(search.job), part), self._cluster.tables
        count = free_kernels.count_by_node(tables, part.need, node_max, search.view, part.size, self._work.taken)
        return min(count, part.size) if count >= part.size or not search.whole else 0

    def count_if_empty(self, selector: Selector, need: Ints, most: int) -> int:
        """How many instances of a plain job an empty cluster would fit, up to `most`."""
        node_max, scratch = self.selectors.node_max(selector), self.work(0).taken
        return min(most, free_kernels.count_by_node(self._cluster.tables, need, node_max, EMPTY_CLUSTER, most, scratch))

    def alternatives(self, search: Search, view: NodeView) -> Iterator[Bounds]:
        """The bounds to try in turn: one, unless `within` leaves a choice of domains, which are ranked under `view`."""
        job, with_nominated = search.job, not search.only
        if search.staying is not None and not self.is_plain(job):
            job = replace(job, runs={run.id: run for run in search.staying})
        bounds = self.bounds(job, search.whole, search.view, with_nominated)
        if job.template.within is None:
            yield bounds
            return
        own = self._own_nodes(job, search.whole, search.view, with_nominated)
        domains = self._cluster.labels.domains(job.template.within)
        for domain in domains[own[:1]] if len(own) else self._best_domains(search._replace(view=view), bounds, domains):
            yield bounds._replace(node_max=bounds.node_max * (domains == domain))

    def bounds(self, job: Job, whole: bool, view: NodeView, with_nominated: bool = True) -> Bounds:
        """Every constraint but `within`."""
        node_max = self.node_max(job)
        if self.is_plain(job):
            return Bounds(node_max, NO_DOMAINS, NO_DOMAINS)
        near = self.neighbourhood(job, view)
        for each in FILTERS:
            for _, rejected in each.rejects(near) if isinstance(each, AffinityFilter) else ():
                node_max = node_max * ~rejected
        return self._spread_bounds(job, node_max, self._own_nodes(job, whole, view, with_nominated))

    def _own_nodes(self, job: Job, whole: bool, view: NodeView, with_nominated: bool) -> Ints:
        """Where the job runs, is nominated or has volumes. None of it matters to a gang, or on an empty cluster."""
        if whole or view.as_of == NEVER:
            return np.zeros(0, np.int64)
        nominated = job.nomination.nodes if job.nomination and with_nominated else []
        staying = [run for run in job.runs.values() if view.as_of == NOW or not run.stop]
        if pinned := pinned_nodes(self._state, job):
            return self._cluster.indexes([*(pinned | {run.instance: run.node for run in staying}).values(), *nominated])
        return self._cluster.indexes([*(run.node for run in staying), *nominated])  # a successor counts too

    def _spread_bounds(self, job: Job, node_max: Ints, own: Ints) -> Bounds:
        if not job.template.max_per:
            return Bounds(node_max, NO_DOMAINS, NO_DOMAINS)
        domains = np.stack([self._cluster.labels.domains(key) for key in job.template.max_per])
        left = [
            most - np.bincount(row[own], minlength=len(row) + 1)
            for row, most in zip(domains, job.template.max_per.values(), strict=True)
        ]
        return Bounds(node_max, domains, np.stack(left))

    def _best_domains(self, search: Search, bounds: Bounds, domains: Ints) -> Ints:
        """Those that fit every instance, tightest first; then, if a part may start alone, those that fit most."""
        per_node = search.job.template.max_per.get(NODE_LABEL, MANY)
        spare = np.full(len(domains) + 1, np.inf)
        for part in search.parts:
            node_max = np.minimum(self._limited(search, bounds.node_max, part), min(per_node, part.size * 2))
            fitting = np.bincount(domains, self._cluster.count_by_node(part.need, node_max, search.view), len(spare))
            spare = np.minimum(spare, np.where(fitting > 0, fitting - part.size, -np.inf))
        spare[UNLABELLED] = -np.inf
        usable = np.flatnonzero(spare >= (0 if search.whole else -MANY))
        ranked = usable[np.lexsort((np.abs(spare[usable]), spare[usable] < 0))]
        return ranked if len(ranked) <= DOMAINS_TRIED else np.append(ranked[: DOMAINS_TRIED - 1], spare.argmax())

    def _find_elsewhere(self, search: Search, avoided: Flags) -> list[Placement]:
        """A bias ranks single nodes. It cannot choose a domain, or leave room for a gang's later members."""
        if not search.whole and (search.job.nomination or not search.job.template.within):
            return []
        only = {group: most * ~avoided for group, most in (search.only or {-1: np.full(len(avoided), MANY)}).items()}
        elsewhere = search._replace(only=only, avoided=None)
        fits = search.whole or self.count(elsewhere._replace(share=1, most=MANY)) == search.parts[0].size
        return self.find(elsewhere) if fits else []

    def _limited(self, search: Search, node_max: Ints, part: Part) -> Ints:
        if search.only is None:
            return node_max
        return np.minimum(node_max, search.only[part.group if part.group in search.only else -1])

    def _try(self, search: Search, bounds: Bounds) -> list[Placement]:
        cluster, gather = self._cluster, search.gather
        bounds = bounds._replace(left=bounds.left.copy()) if len(bounds.left) else bounds
        bias = self._zeros if search.bias is None else search.bias
        if search.apart:
            own = self._own_nodes(search.job, False, search.view, not search.only)
            bias = bias[: len(cluster)] + np.bincount(own, minlength=len(cluster)) * PER_INSTANCE
        if len(search.parts) == 1:
            placement = self._place(search, search.parts[0], bounds, bias)
            return [placement] if placement else []
        takes_all = (cluster.tables.free[: len(cluster)] >= total(search.parts)).all(axis=1)
        bias, placements = bias[: len(cluster)] - gather * takes_all * PER_INSTANCE / 4, []
        with Trial() as trial:
            for part in search.parts:
                if not (placement := self._place(search, part, bounds, bias)):
                    return []
                placements.append(placement)
                cluster.suppose_taken(trial, placement.nodes, placement.gpus, part.need)
                bias[placement.nodes] -= gather * PER_INSTANCE / 2
        return placements

    def _search_gang(self, search: Search) -> list[Placement]:
        job, cluster, sizes = search.job, self._cluster, by_size(search.parts, search.only)
        if len(sizes) > MAX_SIZES:
            return []
        bounds = self.bounds(job, True, search.view)
        gang = Gang(
            np.array([parts[0].need for parts in sizes]),
            np.array([sum(part.size for part in parts) for parts in sizes]),
            np.array([self._limited(search, bounds.node_max, parts[0]) for parts in sizes]),
            bounds,
            np.ones(len(cluster), np.int64)
            if job.template.within is None
            else cluster.labels.domains(job.template.within),
            self._zeros if search.bias is None else search.bias,
        )
        placements = {}
        for parts, members in zip(sizes, self._gangs.run(gang, search.view, search.forecast) or (), strict=False):
            for part in parts:
                nodes, gpus = np.array(members[: part.size], np.int64).T.copy()
                placements[part.group], members = Placement(part.group, nodes, gpus), members[part.size :]
        return [placements[part.group] for part in search.parts] if placements else []

    def _place(self, search: Search, part: Part, bounds: Bounds, bias: Floats) -> Placement | None:
        rule = Rule(search.score, search.gather, search.apart * PER_INSTANCE, bias, self._cluster.scale)
        mix, work, count = self._current_mix(search), self._work, min(part.size, search.most)
        limited = bounds._replace(node_max=self._limited(search, bounds.node_max, part)) if search.only else bounds
        placed = select_kernels.choose_nodes(
            self._cluster.tables, part.need, count, search.share, limited, search.view, rule, mix, work
        )
        if placed < (part.size if search.whole else 1):
            return None
        return Placement(part.group, work.nodes[:placed].copy(), work.gpus[:placed].copy())

    def _current_mix(self, search: Search) -> Mix:
        if search.score == TIGHT:
            self.selectors.mark_nodes()
        return self._mix.current(self._cluster, int(search.score == TIGHT))

    def work(self, instances: int) -> Work:
        """Scratch for a search of this many."""
        work, nodes = self._work, len(self._cluster)
        if nodes > len(work.heap) or instances > len(work.nodes):
            self._work = _blank_work(max(2 * nodes, len(work.heap)), max(2 * instances, len(work.nodes)))
            self._zeros = np.zeros(len(self._work.heap))
        return self._work


def _blank_work(nodes: int, instances: int) -> Work:
    (heap, taken), (chosen, gpus) = np.zeros((2, nodes), np.int64), np.zeros((2, instances), np.int64)
    return Work(heap, np.zeros(nodes), taken, chosen, gpus)

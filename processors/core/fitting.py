"""Finds nodes and devices for a job's instances, under all its constraints. It changes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from paceline.events.specs import NODE_LABEL, Affinity, Placement
from paceline.processors.core import fit_kernels, room_kernels, run_kernels
from paceline.processors.core.asks import Part, homes_of, is_constrained, meant, total
from paceline.processors.core.fit_kernels import Bounds, Work
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.labels import UNLABELLED, Selector
from paceline.processors.core.mix import ShapeMix
from paceline.processors.core.score_kernels import BEST_FIT, PER_INSTANCE, SPREAD, TIGHT, Rule
from paceline.processors.core.tables import MANY, NEVER, NOW, Floats, Ints, Sight
from paceline.projections.state import Job, Run, State

SCORES: dict[Placement, int] = {"tight": TIGHT, "best-fit": BEST_FIT, "spread": SPREAD}
DOMAINS_TRIED = 32
NO_DOMAINS = np.zeros((0, 0), np.int64)


class Spot(NamedTuple):
    """Where instances of one group go."""

    group: int
    nodes: Ints
    gpus: Ints


class Placed(NamedTuple):
    """Where the instances of several jobs go, one job after another, and what each instance needs."""

    nodes: Ints
    gpus: Ints
    needs: Ints


class Search(NamedTuple):
    """What to look for. `only` caps the instances on each node, by group or (under -1) for all groups."""

    job: Job
    parts: tuple[Part, ...]
    whole: bool
    sight: Sight
    score: int = BEST_FIT
    share: int = 1
    only: dict[int, Ints] | None = None
    bias: Floats | None = None
    staying: list[Run] | None = None  # the job's runs, if some are to leave before these start
    gather: bool = False  # on as few nodes as it can
    apart: bool = False  # on different nodes where it can


def usual_search(state: State, job: Job, parts: tuple[Part, ...], whole: bool, sight: Sight) -> Search:
    """A search under the cell's strategy."""
    score = SCORES[state.cell.settings.placement]
    tight = score == TIGHT
    return Search(job, parts, whole, sight, score, gather=tight and whole, apart=tight and job.rollout is not None)


class Fitter:
    def __init__(self, state: State, fleet: Fleet) -> None:
        self._state, self._fleet = state, fleet
        self.mix = ShapeMix(fleet)
        self.watchers: defaultdict[str, set[int]] = defaultdict(set)  # jobs that go near or away from this name
        self.room = 0  # for the last group of the last search
        self._work = _blank_work(0, 0)
        self._zeros = np.zeros(0)

    def selector(self, job: Job) -> Selector:
        return self._fleet.labels.selector(job)

    def is_plain(self, job: Job) -> bool:
        """Whether each node's room alone decides where the job fits."""
        return not is_constrained(job.spec) and job.name not in self.watchers

    def find(self, search: Search) -> list[Spot]:
        """All the parts if the search is `whole`, or else as many instances as fit; nothing if none do."""
        self.room = 0
        if not all(self._fleet.columns.cover(search.job.spec.groups[part.group].resources) for part in search.parts):
            return []
        self._make_room_for(sum(part.size for part in search.parts))
        for bounds in self.alternatives(search, search.sight):
            spots = self._try(search, bounds)
            if not spots and search.whole and len(search.parts) > 1 and search.score != BEST_FIT:
                spots = self._try(search._replace(score=BEST_FIT, gather=False), bounds)
            if spots:
                return spots
        return []

    @contextmanager
    def in_a_row(self) -> Iterator[Callable[[Job, Ints, Ints], Placed | None]]:
        """Gives a function that places whole plain jobs, which are like the one given but for their needs and sizes.

        Each sees the room that those before it left. All of it is given back at the end.
        """
        tables, found = self._fleet.tables, list[Placed]()

        def find(like: Job, needs: Ints, sizes: Ints) -> Placed | None:
            search = usual_search(self._state, like, (), like.spec.gang, Sight())
            self._make_room_for(int(sizes.max()))
            rule = Rule(search.score, search.gather, 0.0, self._zeros, self._fleet.scale)
            mix = self.mix.current(search.score == TIGHT, len(sizes))
            bounds = self.bounds(like, search.whole, search.sight)
            (nodes, gpus), work = np.zeros((2, int(sizes.sum())), np.int64), self._work
            count = fit_kernels.take_in_a_row(tables, needs, sizes, bounds, search.sight, rule, mix, work, nodes, gpus)
            found.append(Placed(nodes[:count], gpus[:count], np.repeat(needs, sizes, axis=0)))
            return found[-1] if count == len(nodes) else None

        try:
            yield find
        finally:
            for placed in found:
                fit_kernels.give_back(tables, *placed)

    def count(self, search: Search) -> int:
        """How many of the instances fit; for a whole search, all or none."""
        part = search.parts[0]
        if len(search.parts) > 1 or not self.is_plain(search.job):
            return sum(len(spot.nodes) for spot in self.find(search))
        if not self._fleet.columns.cover(search.job.spec.groups[part.group].resources):
            return 0
        self._make_room_for(0)
        caps = self._caps(search, self._fleet.labels.caps(self.selector(search.job)), part)
        room = room_kernels.count_room(self._fleet.tables, part.need, caps, search.sight, part.size, self._work.taken)
        return min(room, part.size) if room >= part.size or not search.whole else 0

    def room_by_node(self, need: Ints, caps: Ints, sight: Sight) -> Ints:
        room = np.zeros(len(caps), np.int64)
        room_kernels.count_room(self._fleet.tables, need, caps, sight, NEVER, room)
        return room

    def alternatives(self, search: Search, sight: Sight) -> Iterator[Bounds]:
        """The bounds to try in turn: one, unless `within` leaves a choice of domains, which are sized up by `sight`."""
        job, with_promised = search.job, not search.only
        if search.staying is not None and not self.is_plain(job):
            job = replace(job, runs={run.id: run for run in search.staying})
        bounds = self.bounds(job, search.whole, search.sight, with_promised)
        if job.spec.within is None:
            yield bounds
            return
        own = self._own_nodes(job, search.whole, search.sight, with_promised)
        domains = self._fleet.labels.domains(job.spec.within)
        for domain in (
            domains[own[:1]] if len(own) else self._best_domains(search._replace(sight=sight), bounds, domains)
        ):
            yield bounds._replace(caps=bounds.caps * (domains == domain))

    def bounds(self, job: Job, whole: bool, sight: Sight, with_promised: bool = True) -> Bounds:
        """Every constraint but `within`."""
        caps = self._fleet.labels.caps(self.selector(job))
        if self.is_plain(job):
            return Bounds(caps, NO_DOMAINS, NO_DOMAINS)
        own = self._own_nodes(job, whole, sight, with_promised)
        return self._spread_bounds(job, self._near_and_away(job, caps, sight), own)

    def _own_nodes(self, job: Job, whole: bool, sight: Sight, with_promised: bool) -> Ints:
        """Where the job is, is promised to be, or has volumes. None of it matters to a gang, or on an empty cluster."""
        if whole or sight.horizon == NEVER:
            return np.zeros(0, np.int64)
        promised = job.promise.nodes if job.promise and with_promised else []
        staying = {run.instance: run.node for run in job.runs.values() if sight.horizon == NOW or not run.stop}
        return self._fleet.indexes([*(homes_of(self._state, job) | staying).values(), *promised])

    def _near_and_away(self, job: Job, caps: Ints, sight: Sight) -> Ints:
        for rule in job.spec.affinity:
            near = meant(self._state, job, rule)
            caps = caps * self._beside(near if len(near) == 1 else [], rule)
        if sight.horizon == NEVER:
            return caps
        for rule in job.spec.anti_affinity:
            if running := [other for other in meant(self._state, job, rule) if other.runs]:
                caps = caps * ~self._beside(running, rule)
        name = job.name
        for other in map(self._state.jobs.__getitem__, self.watchers.get(name, ())):
            for rule in other.spec.anti_affinity if other.runs else ():
                if name in rule.job and any(each.id == job.id for each in meant(self._state, other, rule)):
                    caps = caps * ~self._beside([other], rule)
        return caps

    def _beside(self, others: list[Job], rule: Affinity) -> Ints:
        nodes = self._fleet.indexes(run.node for other in others for run in other.runs.values())
        domains = self._fleet.labels.domains(rule.topology)
        return np.isin(domains, domains[nodes]) & (domains != UNLABELLED)  # type: ignore[no-any-return]

    def _spread_bounds(self, job: Job, caps: Ints, own: Ints) -> Bounds:
        if not job.spec.max_per:
            return Bounds(caps, NO_DOMAINS, NO_DOMAINS)
        domains = np.stack([self._fleet.labels.domains(key) for key in job.spec.max_per])
        left = [
            most - np.bincount(row[own], minlength=len(row) + 1)
            for row, most in zip(domains, job.spec.max_per.values(), strict=True)
        ]
        return Bounds(caps, domains, np.stack(left))

    def _best_domains(self, search: Search, bounds: Bounds, domains: Ints) -> Ints:
        """Those with room for every instance, snuggest first; then, if a part may start alone, the roomiest."""
        per_node = search.job.spec.max_per.get(NODE_LABEL, MANY)
        spare = np.full(len(domains) + 1, np.inf)
        for part in search.parts:
            caps = np.minimum(self._caps(search, bounds.caps, part), min(per_node, part.size * 2))
            room = np.bincount(domains, self.room_by_node(part.need, caps, search.sight), len(spare))
            spare = np.minimum(spare, np.where(room > 0, room - part.size, -np.inf))
        spare[UNLABELLED] = -np.inf
        usable = np.flatnonzero(spare >= (0 if search.whole else -MANY))
        ranked = usable[np.lexsort((np.abs(spare[usable]), spare[usable] < 0))]
        return ranked if len(ranked) <= DOMAINS_TRIED else np.append(ranked[: DOMAINS_TRIED - 1], spare.argmax())

    def _caps(self, search: Search, caps: Ints, part: Part) -> Ints:
        if search.only is None:
            return caps
        return np.minimum(caps, search.only[part.group if part.group in search.only else -1])

    def _try(self, search: Search, bounds: Bounds) -> list[Spot]:
        tables, work, several = self._fleet.tables, self._work, len(search.parts) > 1
        bounds = bounds._replace(left=bounds.left.copy()) if len(bounds.left) else bounds
        gather, bias = search.gather, self._zeros if search.bias is None else search.bias
        if search.apart:
            own = self._own_nodes(search.job, False, search.sight, not search.only)
            bias = bias[: len(self._fleet)] + np.bincount(own, minlength=len(self._fleet)) * PER_INSTANCE
        rule = Rule(search.score, gather, search.apart * PER_INSTANCE, bias, self._fleet.scale)
        spots: list[Spot] = []
        if several and gather:
            takes_all = (tables.free[: len(self._fleet)] >= total(search.parts)).all(axis=1)
            rule = rule._replace(bias=bias[: len(self._fleet)] - takes_all * PER_INSTANCE / 4)
        for part in search.parts:
            mix = self.mix.current(priced=search.score == TIGHT)
            limited = bounds._replace(caps=self._caps(search, bounds.caps, part)) if search.only else bounds
            placed, self.room = fit_kernels.choose_nodes(
                tables, part.need, part.size, search.share, limited, search.sight, rule, mix, work
            )
            if placed < (part.size if search.whole else 1):
                break
            spots.append(Spot(part.group, work.nodes[:placed].copy(), work.gpus[:placed].copy()))
            if several:
                run_kernels.shift(tables, spots[-1].nodes, spots[-1].gpus, part.need, -1)
                rule = rule._replace(bias=rule.bias.copy())
                rule.bias[spots[-1].nodes] -= gather * PER_INSTANCE / 2
        for spot, part in zip(spots if several else (), search.parts, strict=False):
            run_kernels.shift(tables, spot.nodes, spot.gpus, part.need, 1)
        return spots if len(spots) == len(search.parts) else []

    def _make_room_for(self, instances: int) -> None:
        work, nodes = self._work, len(self._fleet)
        if nodes > len(work.heap) or instances > len(work.nodes):
            self._work = _blank_work(max(2 * nodes, len(work.heap)), max(2 * instances, len(work.nodes)))
            self._zeros = np.zeros(len(self._work.heap))


def _blank_work(nodes: int, instances: int) -> Work:
    (heap, taken), (chosen, gpus) = np.zeros((2, nodes), np.int64), np.zeros((2, instances), np.int64)
    return Work(heap, np.zeros(nodes), taken, chosen, gpus)

"""For autoscalers: what waits only for resources, the nodes that it would take, and the nodes that nobody needs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from math import ceil

import numpy as np

from paceline.events.specs import DEVICE, NodeSpec
from paceline.events.units import json_resources
from paceline.events.wire.views import Autoscaling, Demand, NodeDemand
from paceline.processors.core.base.arrays import MANY, NOBODY
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.jobs.asks import Ask, Part, starts_whole, total, waiting_parts
from paceline.processors.core.jobs.elastic_range import members, size_range
from paceline.processors.core.quota import headroom
from paceline.processors.core.quota.share_kernels import NOMINATED
from paceline.projections.state import WAITING, Job

JOBS_NAMED = 5


def unmet_demand(cache: Cache) -> Autoscaling:
    demands: dict[Hashable, tuple[Demand, float]] = {}
    for job, group, count, elastic in _waiting(cache):
        resources, per_node = job.resources[group], job.template.max_per.get("node", MANY)
        key = elastic, per_node, cache.fit.selectors.of(job), *resources.items()
        if key not in demands:
            like, fits = _smallest_node(cache, job, group)
            require = {label: list(values) for label, values in cache.fit.selectors.of(job).require}
            demand = Demand(
                resources=json_resources(resources), require=require, instances=0, elastic=elastic, jobs=[], like=like
            )
            demands[key] = demand, 1 / max(1, min(fits, per_node))
        demand = demands[key][0]
        demand.instances += count
        demand.jobs += [job.name] * (len(demand.jobs) < JOBS_NAMED)
    nodes: defaultdict[str, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for demand, of_a_node in demands.values():
        if demand.like:
            nodes[demand.like][demand.elastic] += demand.instances * of_a_node
    shapes = [_node_demand(cache.state.nodes[name].spec, *counts) for name, counts in nodes.items()]
    return Autoscaling(demand=[demand for demand, _ in demands.values()], shapes=shapes, removable=_removable(cache))


def _node_demand(like: NodeSpec, needed: float, elastic: float) -> NodeDemand:
    nodes = ceil(needed - 1e-9)
    more = ceil(needed + elastic - 1e-9) - nodes
    return NodeDemand(
        like=like.name, resources=json_resources(like.resources), labels=like.labels, nodes=nodes, elastic_nodes=more
    )


def _waiting(cache: Cache) -> Iterator[tuple[Job, int, int, bool]]:
    """Instances by job and group. What limits would hold back even with more nodes is left out."""
    waiting = (job for job in cache.state.jobs.values() if job.training or WAITING in job.slots)
    jobs = sorted(waiting, key=lambda job: (-job.template.priority, job.id))
    with Trial() as trial:
        for job in jobs:
            if job.template.revocable or job.nomination:
                continue
            for ask, elastic in _asks(cache, job):
                times = (
                    0
                    if headroom.too_many_jobs(cache.usage, job)
                    else headroom.times_within(total(ask.least), headroom.below_limits(cache.usage, job))
                )
                for part in ask.parts if times else ():
                    count = part.size if ask.whole else min(times, part.size)
                    cache.usage.suppose_charged(trial, job, part.need * count, [NOMINATED], not job.runs)
                    yield job, part.group, count, elastic


def _asks(cache: Cache, job: Job) -> Iterator[tuple[Ask, bool]]:
    parts = waiting_parts(cache.state, job, cache.cluster.columns)
    if parts and starts_whole(job):
        yield Ask(job, tuple(parts), True), False
    elif not job.training:
        yield from ((Ask(job, (part,), False), False) for part in parts)
    if job.training:
        least, most = size_range(cache.state, job)
        if (more := most - max(least, len(members(job)))) > 0:
            yield Ask(job, (Part(0, cache.cluster.columns.held_by(job, 0), more),), False), True


def _smallest_node(cache: Cache, job: Job, group: int) -> tuple[str | None, int]:
    """Among all nodes ever known, lost ones too, and how many instances it takes."""
    cluster, resources = cache.cluster, job.resources[group]
    need, capacity = cluster.columns.vector(resources), cluster.tables.capacity[: len(cluster)]
    suits = cache.fit.selectors.matching(cache.fit.selectors.of(job)) & (capacity >= need).all(axis=1)
    if not (cluster.columns.cover(resources) and suits.any()):
        return None, 0
    node = int(np.where(suits, capacity @ cluster.scale, np.inf).argmin())
    spec = cache.state.nodes[cluster.names[node]].spec
    has = spec.resources
    fits = [spec.task_slots, *(has[name] // amount for name, amount in resources.items())]
    if 0 < resources.get("gpu", 0) < DEVICE:
        fits.append(has["gpu"] // DEVICE * (DEVICE // resources["gpu"]))
    return cluster.names[node], min(fits)


def _removable(cache: Cache) -> list[str]:
    state, about = cache.state, cache.cluster.nodes
    kept = ((about["backfill_pool"] != NOBODY) | (about["nominations"] > 0)).tolist()
    return [
        name
        for name, node in state.nodes.items()
        if node.up
        and not (kept[cache.cluster.index[name]] or node.volumes)
        and all(state.jobs[run.job].template.type == "daemon" for run in state.runs_on[name].values())
    ]

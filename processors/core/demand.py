"""For autoscalers: what waits for room alone, the nodes that it would take, and the nodes that nobody needs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from math import ceil

import numpy as np

from paceline.events.specs import DEVICE, NodeSpec
from paceline.events.units import json_resources
from paceline.events.wire.views import Autoscaling, Demand, NodeDemand
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, Part, starts_whole, total, waiting_parts
from paceline.processors.core.share_kernels import PROMISED
from paceline.processors.core.tables import MANY, NOBODY
from paceline.processors.core.training.sizes import members, size_range
from paceline.processors.core.world import World
from paceline.projections.state import Job

JOBS_NAMED = 5


def unmet_demand(world: World) -> Autoscaling:
    demands: dict[Hashable, tuple[Demand, float]] = {}
    for job, group, count, elastic in _waiting(world):
        resources, per_node = job.spec.groups[group].resources, job.spec.max_per.get("node", MANY)
        key = elastic, per_node, world.fitter.selector(job), *resources.items()
        if key not in demands:
            like, fits = _smallest_node(world, job, group)
            require = {label: list(values) for label, values in world.fitter.selector(job).require}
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
    shapes = [_node_demand(world.state.nodes[name].spec, *counts) for name, counts in nodes.items()]
    return Autoscaling(demand=[demand for demand, _ in demands.values()], shapes=shapes, removable=_removable(world))


def _node_demand(like: NodeSpec, needed: float, elastic: float) -> NodeDemand:
    nodes = ceil(needed - 1e-9)
    more = ceil(needed + elastic - 1e-9) - nodes
    return NodeDemand(
        like=like.name, resources=json_resources(like.resources), labels=like.labels, nodes=nodes, elastic_nodes=more
    )


def _waiting(world: World) -> Iterator[tuple[Job, int, int, bool]]:
    """Instances by job and group. What limits would hold back even with more nodes is left out."""
    jobs = sorted(world.state.jobs.values(), key=lambda job: (-job.spec.priority, job.id))
    with world.ledger.on_trial() as post:
        for job in jobs:
            if job.spec.revocable or job.id in world.promised:
                continue
            for ask, elastic in _asks(world, job):
                times = (
                    0
                    if quota.too_many_jobs(world, job)
                    else quota.times_within(total(ask.least), quota.below_limits(world, job))
                )
                for part in ask.parts if times else ():
                    count = part.size if ask.whole else min(times, part.size)
                    post(job.spec.pool, job.owner, total((part._replace(size=count),)), [PROMISED], not job.runs)
                    yield job, part.group, count, elastic


def _asks(world: World, job: Job) -> Iterator[tuple[Ask, bool]]:
    parts = waiting_parts(world.state, job, world.fleet.columns)
    if parts and starts_whole(job):
        yield Ask(job, tuple(parts), True), False
    elif not job.pace:
        yield from ((Ask(job, (part,), False), False) for part in parts)
    if job.pace:
        least, most = size_range(world.state, job)
        if (more := most - max(least, len(members(job)))) > 0:
            yield Ask(job, (Part(0, world.fleet.columns.held_by(job.spec, 0), more),), False), True


def _smallest_node(world: World, job: Job, group: int) -> tuple[str | None, int]:
    """Among all nodes ever known, lost ones too, and how many instances it takes."""
    fleet, resources = world.fleet, job.spec.groups[group].resources
    need, capacity = fleet.columns.vector(resources), fleet.tables.capacity[: len(fleet)]
    suits = fleet.labels.matching(world.fitter.selector(job)) & (capacity >= need).all(axis=1)
    if not (fleet.columns.cover(resources) and suits.any()):
        return None, 0
    node = int(np.where(suits, capacity @ fleet.scale, np.inf).argmin())
    spec = world.state.nodes[fleet.names[node]].spec
    has = spec.resources
    fits = [spec.task_slots, *(has[name] // amount for name, amount in resources.items())]
    if 0 < resources.get("gpu", 0) < DEVICE:
        fits.append(has["gpu"] // DEVICE * (DEVICE // resources["gpu"]))
    return fleet.names[node], min(fits)


def _removable(world: World) -> list[str]:
    state, about = world.state, world.fleet.nodes
    return [
        name
        for (name, node), kept in zip(
            state.nodes.items(), (about["hold_pool"] != NOBODY) | (about["promises"] > 0), strict=True
        )
        if node.up
        and not (kept or node.volumes)
        and all(state.jobs[run.job].spec.type == "daemon" for run in state.runs_on[name].values())
    ]

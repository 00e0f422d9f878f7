"""A daemon has one instance for every node that matches."""

from itertools import count

import numpy as np

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.processors.core.lifecycle import stop_runs
from paceline.processors.core.world import World
from paceline.projections.state import Job


def follow_nodes(world: World, job: Job) -> None:
    state, fleet, resources = world.state, world.fleet, job.spec.groups[0].resources
    matching = fleet.labels.matching(world.fitter.selector(job)) & fleet.columns.cover(resources)
    matching &= (fleet.tables.capacity[: len(fleet)] >= fleet.columns.vector(resources)).all(axis=1)
    strays = [run for run in job.runs.values() if not matching[fleet.index[run.node]]]
    stop_runs(world, job, strays, "stopped", Reason("node_changed", "its node no longer matches"))
    running = {run.instance for run in job.runs.values()}
    wanted = matching & (fleet.labels.caps(world.fitter.selector(job)) > 0)
    homes = {
        instance: ""
        for instance, node in sorted(job.homes.items())
        if instance not in running and not (node in state.nodes and wanted[fleet.index[node]])
    }
    wanted[fleet.indexes(node for node in job.homes.values() if node in fleet.index)] = False
    unused = (instance for instance in count() if instance not in job.homes)
    homes.update(zip(unused, map(fleet.names.__getitem__, np.flatnonzero(wanted).tolist()), strict=False))
    if homes:
        world.emit(d.DaemonPinned(job=job.id, instances=list(homes), nodes=list(homes.values())))

"""A daemon has one instance for every node that matches."""

from itertools import count

import numpy as np

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.lifecycle.jobs import stop_runs
from paceline.projections.state import Job


def follow_nodes(round_: Round, cluster: Cluster, fit: Fit, job: Job) -> None:
    state, resources = round_.state, job.spec.groups[0].resources
    matching = fit.selectors.matching(fit.selectors.of(job)) & cluster.columns.cover(resources)
    matching &= (cluster.tables.capacity[: len(cluster)] >= cluster.columns.vector(resources)).all(axis=1)
    strays = [run for run in job.runs.values() if not matching[cluster.index[run.node]]]
    stop_runs(round_, job, strays, "stopped", Reason("node_changed", "its node no longer matches"))
    running = {run.instance for run in job.runs.values()}
    wanted = matching & (fit.node_max(job) > 0)
    pinned = {
        instance: ""
        for instance, node in sorted(job.homes.items())
        if instance not in running and not (node in state.nodes and wanted[cluster.index[node]])
    }
    wanted[cluster.indexes(node for node in job.homes.values() if node in cluster.index)] = False
    unused = (instance for instance in count() if instance not in job.homes)
    pinned.update(zip(unused, map(cluster.names.__getitem__, np.flatnonzero(wanted).tolist()), strict=False))
    if pinned:
        round_.emit(d.DaemonPinned(job=job.id, instances=list(pinned), nodes=list(pinned.values())))

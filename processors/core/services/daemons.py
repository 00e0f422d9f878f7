"""A daemon has one instance for every node that matches."""

from itertools import count

import numpy as np

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Fit
from paceline.processors.core.jobs.disruption import outdated_runs
from paceline.processors.core.lifecycle.jobs import stop_runs
from paceline.projections.state import Job, Rollout


def follow_nodes(round_: Round, cluster: Cluster, fit: Fit, job: Job, rollout: Rollout) -> None:
    state, resources, selector = round_.state, job.resources[0], fit.selectors.of(job)
    matching = fit.selectors.matching(selector) & cluster.columns.cover(resources)
    matching &= (cluster.tables.capacity[: len(cluster)] >= cluster.columns.vector(resources)).all(axis=1)
    keeps = matching.copy()
    if not rollout.done:
        # A new version leaves a node only by its labels and taints, and only if it has somewhere else to run.
        # Any other node that cannot take it stalls the update.
        named = fit.selectors.matching(selector._replace(some_image=False, all_images=True, confined=False))
        old = {run.instance for run in outdated_runs(job)} | rollout.unready_since.keys() | rollout.vacated.keys()
        nodes = cluster.indexes(job.pinned[n] for n in old if job.pinned.get(n) in cluster.index)
        keeps[nodes] |= named[nodes] | rollout.paused | (not matching.any())
    strays = [run for run in job.runs.values() if not keeps[cluster.index[run.node]]]
    stop_runs(round_, job, strays, "stopped", Reason("node_changed", "its node no longer matches"))
    running = {run.instance for run in job.runs.values()}
    pinned = {
        instance: ""
        for instance, node in sorted(job.pinned.items())
        if instance not in running
        and not (node in state.nodes and state.nodes[node].in_service and keeps[cluster.index[node]])
    }
    wanted = matching & (fit.node_max(job) > 0)
    wanted[cluster.indexes(node for node in job.pinned.values() if node in cluster.index)] = False
    unused = (instance for instance in count() if instance not in job.pinned)
    pinned.update(zip(unused, map(cluster.names.__getitem__, np.flatnonzero(wanted).tolist()), strict=False))
    if pinned:
        round_.emit(d.DaemonPinned(job=job.id, instances=list(pinned), nodes=list(pinned.values())))

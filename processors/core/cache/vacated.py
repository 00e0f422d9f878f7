"""The room that an update has freed and its job does not use again. It stays reserved, so that a rollback fits."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import Ints
from paceline.processors.core.cluster.nodes import Cluster
from paceline.projections.state import Job, Rollout


class VacatedRoom(NamedTuple):
    """Amounts by node. The `quota` is less than their sum where new runs have gone to other nodes."""

    nodes: Ints
    amounts: Ints
    quota: Ints

    def shrunk_in(self, later: "VacatedRoom | None") -> list[int]:
        """The nodes on which less is reserved later."""
        left = dict(zip(later.nodes.tolist(), later.amounts, strict=True)) if later else {}
        rooms = zip(self.nodes.tolist(), self.amounts, strict=True)
        return [node for node, amounts in rooms if (amounts > left.get(node, 0)).any()]


def vacated_room(job: Job, rollout: Rollout, cluster: Cluster, kept: Iterable[tuple[int, int]]) -> VacatedRoom:
    """`kept` has a node and a group for each instance whose new place is reserved in another way."""
    vector, balance = cluster.columns.vector, defaultdict[int, Ints](lambda: np.zeros(len(cluster.columns), np.int64))
    for room in rollout.vacated.values():
        if room.node in cluster.index:
            balance[cluster.index[room.node]] += vector(room.resources)
    for name, resources in rollout.forfeited.items():
        if name in cluster.index:
            balance[cluster.index[name]] -= cluster.columns.amounts(resources)
    for run in job.runs.values():
        if run.instance in rollout.vacated and not run.stop:
            balance[cluster.index[run.node]] -= vector(job.resources_of(run))
    for node, group in kept:
        balance[node] -= vector(job.spec.groups[group].resources)
    amounts = np.array(list(balance.values()), np.int64).reshape(-1, len(cluster.columns))
    unused = (amounts > 0).any(axis=1)
    nodes = np.array(list(balance), np.int64)[unused]
    return VacatedRoom(nodes, np.maximum(amounts[unused], 0), np.maximum(amounts.sum(axis=0), 0))

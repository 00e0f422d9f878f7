"""The room that an update has freed and its job does not use again. It stays reserved, so that a rollback fits."""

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
    index, vector = cluster.index, cluster.columns.vector
    changes = [(index[room.node], vector(room.resources)) for room in rollout.vacated.values() if room.node in index]
    changes += [(node, -vector(job.spec.groups[group].resources)) for node, group in kept]
    changes += [
        (index[name], -np.array(cluster.columns.amounts(resources)))
        for name, resources in rollout.forfeited.items()
        if name in index
    ]
    back = cluster.slots([run.id for run in job.runs.values() if run.instance in rollout.vacated and not run.stop])
    rows = np.append(np.array([node for node, _ in changes], np.int64), cluster.runs["node"][back])
    nodes, places = np.unique(rows, return_inverse=True)
    amounts = np.zeros((len(nodes), len(cluster.columns)), np.int64)
    if changes:
        np.add.at(amounts, places[: len(changes)], np.array([each for _, each in changes]))
    np.subtract.at(amounts, places[len(changes) :], cluster.tables.holding[back])
    unused = (amounts > 0).any(axis=1)
    return VacatedRoom(nodes[unused], amounts[unused].clip(0), amounts.sum(axis=0).clip(0))

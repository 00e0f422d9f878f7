"""The room that an update has freed and its job does not use again. It stays reserved, so that a rollback fits."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter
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
    index, columns = cluster.index, cluster.columns
    rooms = [room for room in rollout.vacated.values() if room.node in index]
    back = cluster.slots([run.id for run in job.runs.values() if run.instance in rollout.vacated and not run.stop])
    rows = [index[room.node] for room in rooms]
    # Neighbours mostly ask for the same, and a vector for each of thousands of instances is slow.
    alike = [(each, len(list(same))) for each, same in groupby(rooms, attrgetter("resources"))]
    changes = [np.tile(columns.vector(each), (count, 1)) for each, count in alike]
    for node, group in kept:
        rows.append(node)
        changes.append(-columns.vector(job.resources[group]))
    for name in filter(index.__contains__, rollout.forfeited):
        rows.append(index[name])
        changes.append(-np.array(columns.amounts(rollout.forfeited[name])))
    nodes, places = np.unique(np.append(np.array(rows, np.int64), cluster.runs["node"][back]), return_inverse=True)
    amounts = np.zeros((len(nodes), len(columns)), np.int64)
    np.add.at(amounts, places, np.vstack([*changes, -cluster.tables.holding[back]]))
    unused = (amounts > 0).any(axis=1)
    return VacatedRoom(nodes[unused], amounts[unused].clip(0), amounts.sum(axis=0).clip(0))

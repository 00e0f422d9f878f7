"""Keeps the node arrays, the nodes' timers and the lists of closed nodes in step with the state's nodes."""

from paceline.processors.core.base.arrays import NEVER
from paceline.processors.core.base.changes import ChangeLog, Freed
from paceline.processors.core.base.timers import Timers
from paceline.processors.core.cache.index import JobIndex
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.cluster.slack import Slack
from paceline.projections.state import Node, State


class NodeRows:
    def __init__(self, state: State, cluster: Cluster, slack: Slack, index: JobIndex, changes: ChangeLog) -> None:
        self._state, self._cluster, self._slack, self._index, self._changes = state, cluster, slack, index, changes
        self.timers = Timers()

    def put(self, nodes: list[Node]) -> None:
        """The cluster has a column for each of their resources."""
        cluster, index = self._cluster, self._index
        for node in nodes:
            name = node.spec.name
            cluster.set_node(node)
            self._set_timer(node)
            self._changes.nodes.record(name)
            (index.excluded.add if node.exclusion else index.excluded.discard)(name)
            if node.drain_deadline is None:
                index.draining.pop(name, None)
            else:
                index.draining[name] = None
        self._slack.remeasure(node.spec.name for node in nodes)
        self._changes.freed.record(Freed([cluster.index[node.spec.name] for node in nodes if node.is_open], idle=True))

    def remove(self, name: str) -> None:
        self.timers.set(self._cluster.index[name], NEVER)
        self._index.draining.pop(name, None)
        self._index.excluded.discard(name)
        self._cluster.remove_node(name)

    def take_due(self) -> list[Node]:
        state, names = self._state, self._cluster.names
        due = [state.nodes[names[row]] for row in self.timers.take_due(state.cell.time)]
        for node in due:
            self._set_timer(node)
        return due

    def _set_timer(self, node: Node) -> None:
        drain = node.drain_deadline if (node.drain_deadline or 0) > self._state.cell.time else None
        times = node.written_off_at, drain, node.exclusion.until if node.exclusion else None
        self.timers.set(self._cluster.index[node.spec.name], min(filter(None, times), default=NEVER))

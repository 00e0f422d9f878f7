"""Node labels and other facts about nodes, as columns."""

from collections.abc import Callable

import numpy as np

from paceline.events.specs import NODE_LABEL
from paceline.processors.core.base.arrays import Flags, Ints, grown
from paceline.projections.state import Node

UNLABELLED = 0
REMEMBERED_COLUMNS = 256


class Labels:
    """A column is made when it is first asked for. The arrays are shared: never change them."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []  # by row
        self.version = 0  # changes whenever a node does
        self._labels: list[dict[str, str]] = []
        self._columns: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._facts: dict[Callable[[Node], object], Flags] = {}

    def set_node(self, row: int, node: Node) -> None:
        if row == len(self.nodes):
            self.nodes.append(node)
            self._labels.append(node.spec.labels)
            self._columns.clear()
        elif self._labels[row] != node.spec.labels:
            self._columns.clear()
        self.nodes[row], self._labels[row] = node, node.spec.labels
        for fact, column in self._facts.items():
            self._facts[fact] = column = grown(column, row + 1)
            column[row] = bool(fact(node))
        self.version += 1

    def where(self, fact: Callable[[Node], object]) -> Flags:
        """The nodes of which a fact is true. Its column is kept under the function, so do not pass a new lambda."""
        if fact not in self._facts:
            self._facts[fact] = np.array([bool(fact(node)) for node in self.nodes], bool)
        return self._facts[fact][: len(self.nodes)]

    def has(self, key: str, values: tuple[str, ...]) -> Flags:
        column, codes = self._column(key)
        wanted = np.zeros(len(codes) + 1, bool)
        wanted[[codes[value] for value in values if value in codes]] = True
        return wanted[column]

    def domains(self, key: str) -> Ints:
        """For each node, a number that stands for its value of this label."""
        return self._column(key)[0]

    def _column(self, key: str) -> tuple[Ints, dict[str, int]]:
        if key not in self._columns:
            if len(self._columns) >= REMEMBERED_COLUMNS:
                self._columns.clear()
            codes: dict[str, int] = {}
            values = (node.spec.name if key == NODE_LABEL else node.spec.labels.get(key) for node in self.nodes)
            column = [UNLABELLED if value is None else codes.setdefault(value, len(codes) + 1) for value in values]
            self._columns[key] = np.array(column, np.int64), codes
        return self._columns[key]

"""Which nodes a job's `require`, `avoid` and `tolerations` let it use."""

import numpy as np

from paceline.events.specs import NODE_LABEL, JobSpec, NodeSpec
from paceline.processors.core.tables import MANY, Flags, Ints

Terms = tuple[tuple[str, tuple[str, ...]], ...]
Selector = tuple[Terms, Terms, Terms]

UNLABELLED = 0
REMEMBERED_SELECTORS = 256
# Kernels know the first few selectors by a bit each. The rest share a bit that every node has.
# The bits stay within what a float holds exactly.
ANY_NODE_BIT = 52


def selector_of(spec: JobSpec) -> Selector:
    return tuple(spec.require.items()), tuple(spec.avoid.items()), tuple(spec.tolerations.items())


class Labels:
    """Node labels as columns of small numbers, made when first asked for."""

    def __init__(self) -> None:
        self._specs: list[NodeSpec] = []
        self._open: list[bool] = []
        self._tainted: set[int] = set()
        self._columns: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._caps: dict[Selector, Ints] = {}
        self._bits: dict[Selector, int] = {}
        self.stale = True  # whether `welcome` would give something new

    def set_node(self, index: int, spec: NodeSpec, is_open: bool) -> None:
        if index == len(self._specs):
            self._specs.append(spec)
            self._open.append(is_open)
            self._columns.clear()
        elif self._specs[index].labels != spec.labels:
            self._columns.clear()
        self._specs[index], self._open[index] = spec, is_open
        (self._tainted.add if spec.taints else self._tainted.discard)(index)
        self._caps.clear()
        self.stale = True

    def domains(self, key: str) -> Ints:
        """For each node, a number that stands for its value of this label."""
        return self._column(key)[0]

    def caps(self, selector: Selector) -> Ints:
        """For each node, MANY if it is open and matches, else 0. The array is shared: never change it."""
        caps = self._caps.get(selector)
        if caps is None:
            if len(self._caps) >= REMEMBERED_SELECTORS:
                self._caps.clear()
            caps = self._caps[selector] = (self.matching(selector) & np.array(self._open, bool)) * np.int64(MANY)
        return caps

    def matching(self, selector: Selector) -> Flags:
        require, avoid, tolerations = selector
        matches = np.ones(len(self._specs), bool)
        for key, values in require:
            matches &= self.has(key, values)
        for key, values in avoid:
            matches &= ~self.has(key, values)
        tolerated = dict(tolerations)
        for index in self._tainted:
            for key, value in self._specs[index].taints.items():
                if key not in tolerated or (tolerated[key] and value not in tolerated[key]):
                    matches[index] = False
        return matches

    def bit(self, selector: Selector) -> int:
        if selector not in self._bits and len(self._bits) < ANY_NODE_BIT:
            self._bits[selector], self.stale = len(self._bits), True
        return self._bits.get(selector, ANY_NODE_BIT)

    def welcome(self) -> Ints:
        """For each node, the bits of the selectors that may use it."""
        welcome = np.full(len(self._specs), 1 << ANY_NODE_BIT, np.int64)
        for selector, bit in self._bits.items():
            welcome[self.caps(selector) > 0] |= 1 << bit
        self.stale = False
        return welcome

    def has(self, key: str, values: tuple[str, ...]) -> Flags:
        column, codes = self._column(key)
        wanted = np.zeros(len(codes) + 1, bool)
        wanted[[codes[value] for value in values if value in codes]] = True
        return wanted[column]

    def _column(self, key: str) -> tuple[Ints, dict[str, int]]:
        if key not in self._columns:
            if len(self._columns) >= REMEMBERED_SELECTORS:
                self._columns.clear()
            codes: dict[str, int] = {}
            values = (spec.name if key == NODE_LABEL else spec.labels.get(key) for spec in self._specs)
            column = [UNLABELLED if value is None else codes.setdefault(value, len(codes) + 1) for value in values]
            self._columns[key] = np.array(column, np.int64), codes
        return self._columns[key]

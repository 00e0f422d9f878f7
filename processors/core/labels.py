"""Which nodes a job's `require`, `avoid` and `tolerations` let it use."""

from typing import NamedTuple

import numpy as np

from paceline.events.specs import GPU_MODEL_LABEL, NODE_LABEL, NodeSpec
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.tables import MANY, Flags, Ints
from paceline.projections.state import Job, Pool

Terms = tuple[tuple[str, tuple[str, ...]], ...]


class Selector(NamedTuple):
    require: Terms
    avoid: Terms
    tolerations: Terms
    some_image: bool
    all_images: bool
    confined: bool


_PLAIN = {confined: Selector((), (), (), False, False, confined) for confined in (False, True)}
UNLABELLED = 0
REMEMBERED_SELECTORS = 256
# Kernels know the first few selectors by a bit each. The rest share a bit that every node has.
# The bits stay within what a float holds exactly.
ANY_NODE_BIT = 52


def selector_of(job: Job, of_pool: Terms = ()) -> Selector:
    spec = job.spec
    confined = bool(job.confined_as(spec))
    if not (spec.require or spec.avoid or spec.tolerations or spec.image or spec.overrides or of_pool):
        return _PLAIN[confined]
    some_image = bool(spec.image or (spec.overrides and any(override.image for override in spec.overrides)))
    require = (*spec.require.items(), *of_pool)
    avoid, tolerations = tuple(spec.avoid.items()), tuple(spec.tolerations.items())
    return Selector(require, avoid, tolerations, some_image, bool(spec.image), confined)


class Labels:
    """Node labels as columns of small numbers, made when first asked for."""

    def __init__(self, pools: dict[str, Pool]) -> None:
        self._pools = pools
        self.models_asked = any(pool.spec.gpu_models for pool in pools.values())  # by any pool, ever
        self._specs: list[NodeSpec] = []
        self._open: list[bool] = []
        self._tainted: set[int] = set()
        self._admins_only: set[int] = set()
        self._columns: dict[str, tuple[Ints, dict[str, int]]] = {}
        self._caps: dict[Selector, Ints] = {}
        self._bits: dict[Selector, int] = {}
        self._runtimes: Flags | None = None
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
        (self._admins_only.add if spec.admins_only else self._admins_only.discard)(index)
        self._caps.clear()
        self._runtimes, self.stale = None, True

    def selector(self, job: Job) -> Selector:
        """The job's own terms, and for GPU work the models that its pools ask for."""
        spec = job.spec
        if not (self.models_asked and any("gpu" in group.resources for group in spec.groups)):
            return selector_of(job)
        models = (self._pools[name].spec.gpu_models for name in lineage(spec.pool) if name in self._pools)
        return selector_of(job, tuple((GPU_MODEL_LABEL, allowed) for allowed in models if allowed))

    def can_run(self, selector: Selector) -> Flags:
        """Which nodes can run containers, or plain commands, as the selector needs."""
        if self._runtimes is None:
            self._runtimes = np.array([(bool(spec.runtime), spec.containers_only) for spec in self._specs], bool)
        has_runtime, containers_only = self._runtimes.reshape(-1, 2).T
        return (has_runtime | (not selector.some_image)) & (~containers_only | selector.all_images)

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
        require, avoid, tolerations, *_ = selector
        matches = self.can_run(selector)
        if selector.confined:
            matches[list(self._admins_only)] = False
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

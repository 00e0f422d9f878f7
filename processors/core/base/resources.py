"""Resources as vectors."""

from collections.abc import Iterable

import numpy as np

from paceline.events.specs import TASK_SLOTS, Resources
from paceline.processors.core.base.arrays import GPU, TASKS, Ints
from paceline.projections.state import Job, Node, State
from paceline.projections.state.templates import Version

REMEMBERED_VECTORS = 10_000


class Columns:
    """One column for each resource that some node has or some run holds, and one that counts tasks.

    Every task takes a slot on its node, so that even those that ask for nothing are bounded and shared out.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = ["cpu", "memory", "gpu", TASK_SLOTS]
        self.index = {name: column for column, name in enumerate(self.names)}
        self.devices = [GPU]  # GPUs and named resources. A reservation of one comes with the rest.
        self.add(names)

    def add(self, names: Iterable[str]) -> None:
        """Those that are new go at the end, so that the others keep their columns."""
        for name in names:
            if name not in self.index:
                self.devices += [len(self.names)] * (name != "disk")
                self.index[name] = len(self.names)
                self.names.append(name)
        self._named = self.names[TASKS + 1 :]
        self._vectors: dict[tuple[int, ...], Ints] = {}

    def __len__(self) -> int:
        return len(self.names)

    def cover(self, resources: Resources) -> bool:
        return resources.keys() <= self.index.keys()

    def amounts(self, resources: Resources) -> list[int]:
        """Those that have a column."""
        return [resources.get(name, 0) for name in self.names]

    def need(self, resources: Resources) -> tuple[int, ...]:
        """What one instance needs."""
        usual = resources.get("cpu", 0), resources.get("memory", 0), resources.get("gpu", 0), 1
        return (*usual, *[resources.get(name, 0) for name in self._named]) if self._named else usual

    def vector(self, resources: Resources) -> Ints:
        """The same as an array. It is shared: never change it."""
        need = self.need(resources)
        vector = self._vectors.get(need)
        if vector is None:
            if len(self._vectors) >= REMEMBERED_VECTORS:
                self._vectors.clear()
            vector = self._vectors[need] = np.array(need, np.int64)
        return vector

    def held_by(self, job: Job | Version, group: int) -> Ints:
        return self.vector(held(job, group))

    def resources(self, amounts: Iterable[float]) -> Resources:
        named = zip(self.names, amounts, strict=True)
        return {name: int(amount) for name, amount in named if amount >= 1 and name != TASK_SLOTS}


def held(job: Job | Version, group: int) -> Resources:
    """What a run takes from its node's free resources. A revocable one's cpu and memory are counted apart."""
    resources = job.resources[group]
    if job.template.revocable:
        return {name: amount for name, amount in resources.items() if name not in ("cpu", "memory")}
    return resources


def resources_on(nodes: Iterable[Node]) -> list[str]:
    """In the order in which the nodes brought them."""
    return [name for node in nodes for name in sorted(node.spec.resources)]


def resources_in(state: State) -> list[str]:
    """Those of the nodes, then any that only runs and reservations still hold."""
    names: set[str] = set()
    for job in state.jobs.values():
        if job.runs or job.rare.reservation:
            names.update(*job.resources)
            for version in job.rare.other_versions.values():
                names.update(*version.resources)
    return resources_on(state.nodes.values()) + sorted(names)

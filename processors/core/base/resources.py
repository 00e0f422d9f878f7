"""Resources as vectors."""

from collections.abc import Iterable

import numpy as np

from paceline.events.specs import TASK_SLOTS, JobSpec, Resources
from paceline.processors.core.base.arrays import Ints

REMEMBERED_VECTORS = 10_000


class Columns:
    """One column for each resource that some node has or some run holds, and one that counts tasks.

    Every task takes a slot on its node, so that even those that ask for nothing are bounded and shared out.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = ["cpu", "memory", "gpu", TASK_SLOTS]
        self.names += sorted(set(names) - set(self.names))
        self.index = {name: column for column, name in enumerate(self.names)}
        # GPUs and named resources. A reservation of one comes with the rest.
        self.devices = [
            column for name, column in self.index.items() if name not in ("cpu", "memory", "disk", TASK_SLOTS)
        ]
        self._vectors: dict[tuple[tuple[str, int], ...], Ints] = {}

    def __len__(self) -> int:
        return len(self.names)

    def cover(self, resources: Resources) -> bool:
        return resources.keys() <= self.index.keys()

    def amounts(self, resources: Resources) -> list[int]:
        """Those that have a column."""
        return [resources.get(name, 0) for name in self.names]

    def vector(self, resources: Resources) -> Ints:
        """What one instance needs. The vector is shared: never change it."""
        key = tuple(resources.items())
        vector = self._vectors.get(key)
        if vector is None:
            if len(self._vectors) >= REMEMBERED_VECTORS:
                self._vectors.clear()
            vector = self._vectors[key] = np.array(self.amounts(resources | {TASK_SLOTS: 1}), np.int64)
        return vector

    def held_by(self, spec: JobSpec, group: int) -> Ints:
        """What a run takes from its node's free resources. A revocable one's cpu and memory are counted apart."""
        resources = spec.groups[group].resources
        if spec.revocable:
            resources = {name: amount for name, amount in resources.items() if name not in ("cpu", "memory")}
        return self.vector(resources)

    def resources(self, amounts: Iterable[float]) -> Resources:
        named = zip(self.names, amounts, strict=True)
        return {name: int(amount) for name, amount in named if amount >= 1 and name != TASK_SLOTS}

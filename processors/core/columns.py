"""Resources as vectors."""

from collections.abc import Iterable

import numpy as np

from paceline.events.specs import JobSpec, Resources
from paceline.processors.core.tables import Ints

REMEMBERED_VECTORS = 10_000


class Columns:
    """One column for each resource that some node has or some run holds."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = ["cpu", "memory", "gpu"]
        self.names += sorted(set(names) - set(self.names))
        self.index = {name: column for column, name in enumerate(self.names)}
        self._vectors: dict[tuple[tuple[str, int], ...], Ints] = {}

    def __len__(self) -> int:
        return len(self.names)

    def cover(self, resources: Resources) -> bool:
        return resources.keys() <= self.index.keys()

    def vector(self, resources: Resources) -> Ints:
        """The amounts that have a column. The vector is shared: never change it."""
        key = tuple(resources.items())
        vector = self._vectors.get(key)
        if vector is None:
            if len(self._vectors) >= REMEMBERED_VECTORS:
                self._vectors.clear()
            vector = self._vectors[key] = np.array([resources.get(name, 0) for name in self.names], np.int64)
        return vector

    def held_by(self, spec: JobSpec, group: int) -> Ints:
        """What a run takes from its node's free room. A revocable one's cpu and memory are counted apart."""
        resources = spec.groups[group].resources
        if spec.revocable:
            resources = {name: amount for name, amount in resources.items() if name not in ("cpu", "memory")}
        return self.vector(resources)

    def resources(self, amounts: Iterable[float]) -> Resources:
        return {name: int(amount) for name, amount in zip(self.names, amounts, strict=True) if amount >= 1}

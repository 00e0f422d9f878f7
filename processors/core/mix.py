"""The shapes that the cluster has recently been asked for, which `tight` tries to leave room for."""

from heapq import nlargest

import numpy as np

from paceline.events.specs import JobSpec
from paceline.processors.core.fit_kernels import Mix
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.labels import selector_of
from paceline.processors.core.tables import Ints

SHAPES_WEIGHED = 96
SHAPES_COUNTED = 2048
HALF_LIFE_IN_JOBS = 5000
LONGEST_UNREVISED = 256  # in jobs
REMEMBERED_SCORES = 4_000_000


class ShapeMix:
    """Scores are remembered for as long as the mix stands, so it is revised only once it may have moved."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._counts: dict[tuple[tuple[int, ...], int], float] = {}
        self._seen = self._revised_at = 0
        self._known: dict[bytes, Mix] = {}
        self._size = (0, 0)
        self.blank = self._current = self._weigh()

    def note(self, spec: JobSpec) -> None:
        bit = self._fleet.labels.bit(selector_of(spec))
        for group in spec.groups:
            shape = tuple(self._fleet.columns.vector(group.resources).tolist()), bit
            self._counts[shape] = self._counts.get(shape, 0) + group.instances
        self._seen += 1

    def for_shape(self, need: Ints) -> Mix:
        fleet = self._fleet
        fleet.refresh_welcome()
        if self._seen - self._revised_at > min(self._revised_at // 16, LONGEST_UNREVISED):
            self._revise()
        if self._size != (len(fleet.tables.nodes), len(fleet.kinds)):
            self._size = len(fleet.tables.nodes), len(fleet.kinds)
            self._known.clear()
        mix = self._known.get(need.tobytes())
        if mix is None:
            if len(self._known) * len(fleet) > REMEMBERED_SCORES:
                del self._known[next(iter(self._known))]
            known, known_empty = (np.zeros((rows, 2)) for rows in self._size)
            mix = self._known[need.tobytes()] = self._current._replace(known=known, known_empty=known_empty)
        return mix

    def _revise(self) -> None:
        self._current = self._weigh()
        fading = 0.5 ** ((self._seen - self._revised_at) / HALF_LIFE_IN_JOBS)
        self._counts = {shape: self._counts[shape] * fading for shape in self._commonest(SHAPES_COUNTED)}
        self._revised_at = self._seen
        self._known.clear()

    def _commonest(self, count: int) -> list[tuple[tuple[int, ...], int]]:
        return nlargest(count, self._counts, key=self._counts.__getitem__)

    def _weigh(self) -> Mix:
        shapes = self._commonest(SHAPES_WEIGHED)
        weights = np.array([self._counts[shape] for shape in shapes], np.float64)
        return Mix(
            needs=np.array([need for need, _ in shapes], np.int64).reshape(len(shapes), len(self._fleet.columns)),
            weights=weights / max(weights.sum(), 1e-9),
            bits=np.array([bit for _, bit in shapes], np.int64),
            known=np.zeros((0, 2)),
            known_empty=np.zeros((0, 2)),
        )

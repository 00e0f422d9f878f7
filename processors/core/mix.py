"""The shapes that the cluster has recently been asked for, and what room for each of them is worth to `tight`."""

from heapq import nlargest

import numpy as np

from paceline.processors.core.fleet import Fleet
from paceline.processors.core.labels import selector_of
from paceline.processors.core.score_kernels import MEMO, MEMO_ROWS, Mix, measure_supply
from paceline.processors.core.tables import CPU, GPU, Floats, grown
from paceline.projections.state import Job

Shape = tuple[tuple[int, ...], int]  # what an instance needs, and the bit of its selector

SHAPES_WEIGHED = 256
SHAPES_COUNTED = 2048
HALF_LIFE_IN_JOBS = 5000
LONGEST_UNREVISED = 1024  # in jobs and searches
LEAST_SUPPLY = 0.002  # of the cluster, so that the last room for a shape has a finite price


class ShapeMix:
    """Scores are remembered for as long as the mix stands, so it is revised only once it may have moved."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._counts: dict[Shape, float] = {}
        self._unfaded_jobs = self._events = self._revised_at = 0
        self._largest = fleet.largest
        none = np.zeros((0, len(fleet.columns)))
        memo, prints = np.zeros(MEMO_ROWS, MEMO), np.zeros((0, 2), np.int64)
        self._mix = Mix(none, none, np.zeros(0, np.int64), np.zeros(0), np.zeros(0), 0, memo, prints)

    def note(self, job: Job) -> None:
        bit = self._fleet.labels.bit(selector_of(job))
        for group in job.spec.groups:
            shape = tuple(self._fleet.columns.vector(group.resources).tolist()), bit
            self._counts[shape] = self._counts.get(shape, 0) + group.instances
        self._unfaded_jobs += 1
        self._events += 1
        if len(self._counts) > 2 * SHAPES_COUNTED:
            self._fade()

    def current(self, priced: bool, searches: int = 1) -> Mix:
        """The mix for the next few searches. Only `tight` needs it `priced`."""
        fleet, mix = self._fleet, self._mix
        if len(fleet) > len(mix.prints) or fleet.largest != self._largest:
            self._largest = fleet.largest
            self._mix = mix._replace(version=mix.version + 1, prints=grown(mix.prints, len(fleet)))
        if priced:
            fleet.refresh_welcome()
            self._events += searches
            if self._events - self._revised_at > min(self._revised_at // 4, LONGEST_UNREVISED):
                self._revise()
        return self._mix

    def _revise(self) -> None:
        shapes = sorted(self._commonest(SHAPES_WEIGHED), key=lambda shape: shape[0][GPU])
        needs = np.array([need for need, _ in shapes], np.float64).reshape(len(shapes), len(self._fleet.columns))
        self._mix = self._mix._replace(
            needs=needs,
            per_need=np.divide(1, needs, out=np.full_like(needs, np.inf), where=needs > 0),
            bits=np.array([bit for _, bit in shapes], np.int64),
            prices=np.zeros(len(shapes)),
            usable=np.zeros(len(shapes)),
            version=self._mix.version + 1,
        )
        self._set_prices(np.array([self._counts[shape] for shape in shapes], np.float64))
        self._revised_at = self._events
        self._fade()

    def _set_prices(self, demand: Floats) -> None:
        """Demand over supply, scaled so that no node is worth more than 1."""
        fleet, mix, supply = self._fleet, self._mix, np.zeros(len(demand))
        measure_supply(fleet.tables, len(fleet), mix, supply)
        for column, shapes in ((CPU, mix.needs[:, GPU] == 0), (GPU, mix.needs[:, GPU] > 0)):
            prices = demand[shapes] / (supply[shapes] + LEAST_SUPPLY * fleet.capacity[column] + 1)
            mix.prices[shapes] = prices / (prices.sum() or 1) * fleet.scale[column]

    def _fade(self) -> None:
        fading, self._unfaded_jobs = 0.5 ** (self._unfaded_jobs / HALF_LIFE_IN_JOBS), 0
        self._counts = {shape: self._counts[shape] * fading for shape in self._commonest(SHAPES_COUNTED)}

    def _commonest(self, count: int) -> list[Shape]:
        return nlargest(count, self._counts, key=self._counts.__getitem__)

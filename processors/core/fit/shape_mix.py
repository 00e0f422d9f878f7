"""The shapes that the cluster has recently been asked for, and their prices under `tight`."""

from operator import itemgetter

import numpy as np

from paceline.processors.core.base.arrays import CPU, GPU, Floats, grown
from paceline.processors.core.base.resources import Columns
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.score_kernels import (
    ENDLESS,
    MEMO,
    MEMO_ROWS,
    MOST_COPIES,
    SHAPE_ROWS,
    UNIT,
    Mix,
    measure_supply,
)
from paceline.projections.state import Job

Shape = tuple[tuple[int, ...], int]  # what an instance needs, and the bit of its selector

SHAPES_WEIGHED = 256
SHAPES_COUNTED = 2048
HALF_LIFE_IN_JOBS = 5000
LONGEST_UNREVISED = 1024  # in jobs and searches
LEAST_SUPPLY = 0.002  # of the cluster, so that the last resources for a shape have a finite price


class ShapeMix:
    """Scores are remembered for as long as the mix stands, so it is revised only once it may have moved."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._counts: dict[Shape, float] = {}
        self._unfaded_jobs = self._events = self._revised_at = 0
        self._largest: list[int] = []
        none, memo, prints = np.zeros((0, 0)), np.zeros(MEMO_ROWS, MEMO), np.zeros((0, 2), np.int64)
        self._mix = Mix(none, np.zeros(0, np.int64), np.zeros(0), none, 0, 0, memo, prints)

    def note(self, job: Job, columns: Columns, bit: int) -> None:
        for group, resources in zip(job.template.groups, job.resources, strict=True):
            shape = columns.need(resources), bit
            self._counts[shape] = self._counts.get(shape, 0) + group.instances
        self._unfaded_jobs += 1
        self._events += 1
        if len(self._counts) > 2 * SHAPES_COUNTED:
            self._fade(self._commonest())

    def current(self, cluster: Cluster, searches: int) -> Mix:
        """The mix for this many searches that use its prices."""
        mix = self._mix
        if len(cluster) > len(mix.prints) or cluster.largest != self._largest:
            self._largest = cluster.largest
            self._mix = mix._replace(version=mix.version + 1, prints=grown(mix.prints, len(cluster)))
        self._events += searches
        if searches and self.searches_left() < 0:
            self._revise(cluster)
        return self._mix

    def searches_left(self) -> int:
        """How many more may use the prices as they are."""
        return self._revised_at + min(self._revised_at // 4, LONGEST_UNREVISED) - self._events

    def count_searches(self, searches: int) -> None:
        """They used the mix without asking for it each time."""
        self._events += searches

    def revise_for_next_search(self, cluster: Cluster) -> None:
        self._revise(cluster)
        self._revised_at += 1

    def _revise(self, cluster: Cluster) -> None:
        commonest = self._commonest()
        shapes = sorted(commonest[:SHAPES_WEIGHED], key=lambda shape: shape[0][0][GPU])
        needs = np.array([need for (need, _), _ in shapes], np.float64).reshape(len(shapes), len(cluster.columns))
        rows = np.zeros((SHAPE_ROWS, len(shapes)))
        rows[UNIT], rows[MOST_COPIES] = np.where(needs[:, GPU], needs[:, GPU], needs[:, CPU]), ENDLESS
        self._mix = self._mix._replace(
            per_need=np.divide(1, needs, out=np.full_like(needs, np.inf), where=needs > 0).T.copy(),
            bits=np.array([bit for (_, bit), _ in shapes], np.int64),
            prices=np.zeros(len(shapes)),
            shapes=rows,
            without_gpus=int((needs[:, GPU] == 0).sum()),
            version=self._mix.version + 1,
        )
        self._set_prices(cluster, np.array([count for _, count in shapes], np.float64))
        self._revised_at = self._events
        self._fade(commonest)

    def _set_prices(self, cluster: Cluster, demand: Floats) -> None:
        """Demand over supply, scaled so that no node is worth more than 1."""
        mix, supply = self._mix, np.zeros(len(demand))
        measure_supply(cluster.tables, len(cluster), mix, supply)
        for column, shapes in ((CPU, slice(mix.without_gpus)), (GPU, slice(mix.without_gpus, None))):
            prices = demand[shapes] / (supply[shapes] + LEAST_SUPPLY * cluster.capacity[column] + 1)
            mix.prices[shapes] = prices / (prices.sum() or 1) * cluster.scale[column]

    def _fade(self, commonest: list[tuple[Shape, float]]) -> None:
        fading, self._unfaded_jobs = 0.5 ** (self._unfaded_jobs / HALF_LIFE_IN_JOBS), 0
        self._counts = {shape: count * fading for shape, count in commonest}

    def _commonest(self) -> list[tuple[Shape, float]]:
        return sorted(self._counts.items(), key=itemgetter(1), reverse=True)[:SHAPES_COUNTED]

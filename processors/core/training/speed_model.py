"""What a training job's hints and progress reports say of its work and its speed at each size."""

from collections.abc import Sequence
from functools import lru_cache
from math import sqrt

import numpy as np
from msgspec import Struct

from paceline.events.decisions import Measurement, ProgressMeasured
from paceline.events.specs import MINUTE, SECOND, Training
from paceline.processors.core.base.arrays import Floats
from paceline.projections.state import Pace

DEFAULT_WORK = 3600.0
DEFAULT_SERIAL = 0.03  # Amdahl's serial fraction, for a job with no hints that has run at one size at most
MOST_SERIAL = 0.95
SPLIT_SPEED = 0.8
PLAUSIBLE_SPLIT_SPEED = 0.25, 2.0  # beyond these, the hints are wrong rather than the split costly
AGREEMENT = 0.02  # measurements this close to the hints leave them as they are
MEMORY = 10 * MINUTE  # the most weight that a measurement has against a new one
LEAST_REMAINING = 1e-3
LONGEST_USUAL_CURVE = 1024  # sizes; few longer ones are remembered, since each may take a megabyte

Costs = dict[int, float]  # by size, the seconds that all the work would take


class Estimate(Struct, frozen=True, eq=False):
    """All of a job's work in seconds on one instance, and its speedup at each size from 0 to its maximum."""

    work: float
    packed: Floats
    split: Floats
    is_guess: bool  # neither hints nor reports tell how much work there is

    def rate(self, size: int, split: bool) -> float:
        """The fraction of its work that it does in a second."""
        curve = self.split if split else self.packed
        return float(curve[min(size, len(curve) - 1)]) / self.work

    def remaining(self, progress: float) -> float:
        """A job that should have finished by now is taken to need as long again as it is overdue."""
        if self.is_guess:
            return self.work * max(1.0, progress)
        return max(LEAST_REMAINING, self.work * abs(1 - progress))


def measure(job: int, pace: Pace, fraction: float, now: int, resize_cost: int) -> ProgressMeasured | None:
    """What a report adds. One that is no fraction, or no advance, adds nothing.

    Speed is measured only between two reports that both came after the latest resize was over.
    """
    if not pace.reported < fraction <= 1:
        return None
    if not (pace.size and pace.reported and pace.resized + resize_cost <= pace.reported_at < now):
        return ProgressMeasured(job=job, progress=fraction)
    duration, progress = now - pace.reported_at, fraction - pace.reported
    for old in pace.measurements:
        if (old.size, old.split) == (pace.size, pace.split):
            weight = min(old.duration, MEMORY)
            duration, progress = duration + weight, progress + old.progress * weight / old.duration
    measurement = Measurement(pace.size, pace.split, duration, progress)
    return ProgressMeasured(job=job, progress=fraction, measurement=measurement)


def estimate(hints: Training, measurements: Sequence[Measurement]) -> Estimate:
    """The curves are shared between callers, who must not change them."""
    return (_remembered if hints.max_instances <= LONGEST_USUAL_CURVE else _briefly_remembered)(
        hints, tuple(measurements)
    )


def _estimate(hints: Training, measurements: tuple[Measurement, ...]) -> Estimate:
    packed, split = _costs(measurements, split=False), _costs(measurements, split=True)
    sizes = np.arange(max([hints.max_instances, *packed, *split]) + 1.0)
    work = DEFAULT_WORK if hints.work is None else hints.work / SECOND
    curve = np.interp(sizes, (0, *hints.sizes), (0, *hints.speedups)) if hints.sizes else sizes
    if not packed and not split:
        curve = curve if hints.sizes or hints.work else _with_serial(curve, DEFAULT_SERIAL)
    elif hints.work is None or not _hints_hold(work, curve, packed, split):
        both = [packed[size] / cost for size, cost in split.items() if size in packed]
        factor = sum(both) / len(both) if both else SPLIT_SPEED
        costs = {size: cost * factor for size, cost in split.items()} | packed
        work, curve = _fit(hints, curve if all(curve[size] for size in costs) else sizes, costs)
    factors = {size: work / cost / curve[size] for size, cost in split.items()}
    split_curve = curve * (_through(factors, sizes) if factors else SPLIT_SPEED)
    end = hints.max_instances + 1
    return Estimate(work, curve[:end], split_curve[:end], is_guess=hints.work is None and not packed and not split)


_remembered, _briefly_remembered = lru_cache(2048)(_estimate), lru_cache(32)(_estimate)


def _costs(measurements: Sequence[Measurement], split: bool) -> Costs:
    """A job that would outlast the universe is as good as unmeasured, and would overflow the fit."""
    costs = {each.size: each.duration / SECOND / each.progress for each in measurements if each.split == split}
    return {size: cost for size, cost in costs.items() if cost < 1e18}


def _hints_hold(work: float, curve: Floats, packed: Costs, split: Costs) -> bool:
    low, high = PLAUSIBLE_SPLIT_SPEED
    return all(abs(curve[size] * cost - work) <= AGREEMENT * work for size, cost in packed.items()) and all(
        low * curve[size] <= work / cost <= high * curve[size] for size, cost in split.items()
    )


def _fit(hints: Training, shape: Floats, costs: Costs) -> tuple[float, Floats]:
    """Amdahl's law on top of the hinted shape, bent to pass through every measurement."""
    serial = _serial_from_many(shape, costs) if len(costs) > 1 else _serial_from_one(hints, shape, costs)
    curve = _with_serial(shape, min(max(serial, 0.0), MOST_SERIAL))
    works = _through({size: cost * curve[size] for size, cost in costs.items()}, np.arange(float(len(curve))))
    return float(works[1]), curve * (works[1] / works)


def _serial_from_one(hints: Training, shape: Floats, costs: Costs) -> float:
    """One size cannot tell more work from a worse curve, so each takes an equal part of the surprise."""
    [(size, cost)] = costs.items()
    if hints.work is None:
        return 0.0 if hints.sizes else DEFAULT_SERIAL
    surprise = cost * shape[size] * SECOND / hints.work
    return float((sqrt(surprise) - 1) / shape[size] / (1 - 1 / size)) if size > 1 else 0.0


def _serial_from_many(shape: Floats, costs: Costs) -> float:
    """Least squares on the relative error of `cost = work / shape + work * serial * (1 - 1 / size)`."""
    rows = [(1 / float(shape[size]) / cost, (1 - 1 / size) / cost) for size, cost in sorted(costs.items())]
    xx, xy, yy = (sum(row[i] * row[j] for row in rows) for i, j in ((0, 0), (0, 1), (1, 1)))
    x, y = (sum(row[i] for row in rows) for i in (0, 1))
    work, overhead = x * yy - y * xy, y * xx - x * xy  # both lack the same positive divisor
    return overhead / work if work > 0 else MOST_SERIAL


def _with_serial(shape: Floats, serial: float) -> Floats:
    sizes = np.maximum(np.arange(float(len(shape))), 1)
    slowed: Floats = shape / (1 + serial * shape * (1 - 1 / sizes))
    return slowed


def _through(points: dict[int, float], sizes: Floats) -> Floats:
    """Straight between the points, and level beyond them."""
    known = sorted(points)
    return np.interp(sizes, known, [points[size] for size in known])

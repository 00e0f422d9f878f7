"""One choice from each job's menu, for the greatest value within a budget.

Dynamic programming over every choice would be too slow for a large pool. So a greedy pass first finds a good answer
and the price of a unit. A choice that loses more at that price than the good answer can be short of the best is in
no best answer, and dynamic programming settles the few that remain.
"""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import NOBODY, Floats, Ints
from paceline.processors.core.base.jit import kernel

# With more steps or cells than these left to do, the greedy answer stands.
MOST_STEPS = 30_000_000
MOST_CELLS = 4_000_000
_TIE = 1e-11  # of the whole value


class Menus(NamedTuple):
    """Job j's values for taking 0, 1, 2... more instances, from `starts[j]` on. Minus infinity rules a choice out."""

    values: Floats
    starts: Ints
    costs: Ints

    @classmethod
    def of(cls, values: Sequence[Floats], costs: Sequence[int]) -> "Menus":
        starts = np.cumsum([0, *map(len, values)], dtype=np.int64)
        return cls(np.concatenate(values, dtype=float), starts, np.array(costs, np.int64))

    def hulls(self) -> Ints:
        """For each choice, the later one that adds the most value per instance, if any adds some."""
        successors = np.empty(len(self.values), np.int64)
        _link_hulls(self.values, self.starts, successors)
        return successors


def best_choices(menus: Menus, budget: int) -> list[int]:
    """How many instances each job takes. None takes one that adds nothing, and a tie favours the earlier job."""
    grain = int(np.gcd.reduce(menus.costs))
    menus, budget = menus._replace(costs=menus.costs // grain), budget // grain
    firsts = menus.starts[:-1]
    places, anchors, price = _climb(menus, budget)
    if price:
        tie = _TIE * float(np.abs(menus.values[places]).sum() + price * budget)
        unspent = budget - int(((anchors - firsts) * menus.costs).sum())
        shortfall = price * unspent - float((menus.values[places] - menus.values[anchors]).sum())
        kept, kept_starts = np.empty(len(menus.values), np.int64), np.zeros_like(menus.starts)
        _shortlist(*menus, anchors, price, shortfall + tie * len(firsts), kept, kept_starts)
        _settle(menus, kept, kept_starts, budget, tie, places)
    extras: list[int] = (places - firsts).tolist()
    return extras


def _climb(menus: Menus, budget: int) -> tuple[Ints, Ints, float]:
    """Takes the steepest steps that fit.

    The price is the slope of the first that does not, or else 0. The anchors are where the jobs stood at that moment.
    """
    value, successor, costs = menus.values.item, menus.hulls().item, menus.costs.tolist()
    anchors = places = menus.starts[:-1].tolist()
    price = 0.0

    def step(job: int) -> tuple[float, int, int]:
        here, there = places[job], successor(places[job])
        return (value(here) - value(there)) / ((there - here) * costs[job]), job, there

    steps = [step(job) for job, place in enumerate(places) if successor(place) != NOBODY]
    heapify(steps)
    while steps and (budget or not price):
        descent, job, there = heappop(steps)
        if (cost := (there - places[job]) * costs[job]) > budget:
            if not price:
                anchors, price = places.copy(), -descent
            continue
        places[job], budget = there, budget - cost
        if successor(there) != NOBODY:
            heappush(steps, step(job))
    return np.array(places, np.int64), np.array(anchors, np.int64), price


def _settle(menus: Menus, kept: Ints, kept_starts: Ints, budget: int, tie: float, places: Ints) -> None:
    lowest, highest = kept[kept_starts[:-1]], kept[kept_starts[1:] - 1]
    undecided = np.flatnonzero(highest > lowest)
    budget -= int(((lowest - menus.starts[:-1]) * menus.costs).sum())
    budget = min(budget, int(((highest - lowest) * menus.costs).sum()))
    choices = int(np.diff(kept_starts)[undecided].sum())
    if choices * budget <= MOST_STEPS and len(undecided) * budget <= MOST_CELLS:
        best = np.zeros((len(undecided) + 1, budget + 1))
        _program(menus.values, menus.costs, kept, kept_starts, undecided, best, tie, places)


@kernel
def _link_hulls(values: Floats, starts: Ints, successors: Ints) -> None:
    for job in range(len(starts) - 1):
        later = NOBODY
        for here in range(starts[job + 1] - 1, starts[job] - 1, -1):
            value = values[here]
            if value == -np.inf:
                continue
            while later != NOBODY:
                gain, beyond = values[later] - value, successors[later]
                if gain > 0 and (
                    beyond == NOBODY or (values[beyond] - value) * (later - here) <= gain * (beyond - here) * (1 + _TIE)
                ):
                    break
                later = beyond
            successors[here], later = later, here


@kernel
def _shortlist(
    values: Floats, starts: Ints, costs: Ints, anchors: Ints, price: float, slack: float, kept: Ints, kept_starts: Ints
) -> None:
    """Keeps each choice that beats all smaller ones, and is within `slack` of the anchor's worth at the price."""
    count = 0
    for job in range(len(costs)):
        rent, smaller = price * costs[job], -np.inf
        for here in range(starts[job], starts[job + 1]):
            if values[here] > smaller:
                smaller = values[here]
                if values[here] - values[anchors[job]] - rent * (here - anchors[job]) >= -slack:
                    kept[count] = here
                    count += 1
        kept_starts[job + 1] = count


@kernel
def _program(
    values: Floats, costs: Ints, kept: Ints, kept_starts: Ints, jobs: Ints, best: Floats, tie: float, places: Ints
) -> None:
    """`best[row, units]` becomes the most that the jobs from that row on can add to their lowest choices."""
    budget = best.shape[1] - 1
    for row in range(len(jobs) - 1, -1, -1):
        job = jobs[row]
        lowest = kept[kept_starts[job]]
        for index in range(kept_starts[job], kept_starts[job + 1]):
            cost, gain = (kept[index] - lowest) * costs[job], values[kept[index]] - values[lowest]
            with_it, rest = best[row, cost:], best[row + 1]
            for units in range(len(with_it)):
                with_it[units] = max(with_it[units], rest[units] + gain)
    for row in range(len(jobs)):
        job = jobs[row]
        lowest = kept[kept_starts[job]]
        for index in range(kept_starts[job + 1] - 1, kept_starts[job] - 1, -1):
            cost, gain = (kept[index] - lowest) * costs[job], values[kept[index]] - values[lowest]
            if cost <= budget and best[row + 1, budget - cost] + gain >= best[row, budget] - tie:
                places[job], budget = kept[index], budget - cost
                break

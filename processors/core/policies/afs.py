"""`afs-l`, after Hwang et al., NSDI 2021."""

import numpy as np

from paceline.processors.core.base.arrays import NOBODY, Floats, Ints
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.policies.knapsack import Menus
from paceline.processors.core.policies.model import Deal, Terms, shortest_first

_LENGTH, _IF_SHORTER, _IF_LONGER = range(3)
_TIE = 1e-12


def afs_l(deal: Deal, terms: Terms) -> None:
    """Start jobs at their minimum by ascending remaining work. Each spare instance goes to a knockout's winner."""
    running = sorted(deal.give_minimums(shortest_first(deal.jobs)), key=lambda job: job.id)
    if running and deal.spare:
        speedups = [job.speedup[job.least : deal.largest_size(job) + 1] for job in running]
        menus = Menus.of(speedups, [job.cost for job in running])
        remaining, places = np.array([job.remaining for job in running], float), menus.starts[:-1].copy()
        _knock_out(*menus, remaining, deal.spare, places, np.empty((len(running), 3)))
        for job, extra in zip(running, (places - menus.starts[:-1]).tolist(), strict=True):
            deal.resize(job, job.least + extra)


@kernel
def _knock_out(
    speedups: Floats, starts: Ints, costs: Ints, remaining: Floats, spare: int, places: Ints, bids: Floats
) -> None:
    """Jobs meet in order of submission. Of two that are equally long, the earlier counts as the shorter."""
    changed = range(len(costs))
    while True:
        for job in changed:
            now = speedups[places[job]]
            then = speedups[min(places[job] + 1, starts[job + 1] - 1)]
            bids[job, _LENGTH] = remaining[job] / now
            bids[job, _IF_SHORTER] = (then - now) / now
            bids[job, _IF_LONGER] = (then - now) / then
        winner = NOBODY
        for job in range(len(costs)):
            if costs[job] > spare or not bids[job, _IF_LONGER] > 0:
                continue
            if winner == NOBODY:
                winner = job
            elif bids[job, _LENGTH] >= bids[winner, _LENGTH]:
                if bids[job, _IF_LONGER] > bids[winner, _IF_SHORTER] + _TIE:
                    winner = job
            elif bids[winner, _IF_LONGER] <= bids[job, _IF_SHORTER] + _TIE:
                winner = job
        if winner == NOBODY:
            return
        places[winner] += 1
        spare -= costs[winner]
        changed = range(winner, winner + 1)

"""`soonest`."""

import numpy as np

from paceline.processors.core.policies.knapsack import Menus, best_choices
from paceline.processors.core.policies.model import Deal, Terms


def soonest(deal: Deal, terms: Terms) -> None:
    menus = []
    for job in deal.jobs:
        speed = job.speedup[: deal.reach(job) + 1].copy()
        if job.size:
            now = speed[job.size] if job.size < len(speed) else 0
            speed /= 1 + terms.resize_cost * np.maximum(speed / max(job.remaining, 1e-3), 1 / 200)
            speed[job.size : job.size + 1] = now
        value = np.sqrt(speed / max(job.remaining, 1e-3))
        value[1 : job.least] = -np.inf
        menus.append(value[job.floor :])
    extras = best_choices(Menus.of(menus, [job.cost for job in deal.jobs]), deal.spare)
    for job, extra in zip(deal.jobs, extras, strict=True):
        deal.resize(job, job.floor + extra)

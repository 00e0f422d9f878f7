"""`ffdl`, after Saxena et al., MASCOTS 2020."""

from paceline.processors.core.policies.knapsack import Menus, best_choices
from paceline.processors.core.policies.model import Deal, Terms


def ffdl(deal: Deal, terms: Terms) -> None:
    """The earliest jobs whose minimums fit all run, with the greatest sum of speedups. Ties favour the earlier job."""
    running = deal.give_minimums(deal.jobs)
    if running:
        speedups = [job.speedup[job.least : deal.largest_size(job) + 1] for job in running]
        extras = best_choices(Menus.of(speedups, [job.cost for job in running]), deal.spare)
        for job, extra in zip(running, extras, strict=True):
            deal.resize(job, job.least + extra)

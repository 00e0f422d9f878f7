"""`tiresias` and `elastic-tiresias`, after Gu et al., NSDI 2019."""

from heapq import heapify, heappop, heappush

from paceline.processors.core.policies.model import Deal, Terms, TrainingJob

CROWD = 10


def tiresias(deal: Deal, terms: Terms) -> None:
    """The high queue and then the low, what each job asks for or nothing."""
    deal.give_asked(sorted(deal.jobs, key=_place_in_queue))


def elastic_tiresias(deal: Deal, terms: Terms) -> None:
    """Tiresias, with the low queue at its minimum if a crowd waits. What is spare goes to the largest gain per unit."""
    queue = sorted(deal.jobs, key=_place_in_queue)
    served = deal.give_asked(queue)
    if sum(deal.sizes[job.id] == 0 for job in queue) > CROWD:
        deal.give_minimums(job for job in served if job.low_queue)
    bids = [(-_gain_per_unit(job, deal.sizes[job.id]), place) for place, job in enumerate(queue)]
    heapify(bids)  # a tie goes to the earlier in the queues
    while bids and deal.spare and bids[0][0] < 0:
        job = queue[place := heappop(bids)[1]]
        if deal.resize(job, max(job.least, deal.sizes[job.id] + 1)):
            heappush(bids, (-_gain_per_unit(job, deal.sizes[job.id]), place))


def _place_in_queue(job: TrainingJob) -> tuple[bool, bool, int, int]:
    return job.low_queue, job.first_start is None, job.first_start or 0, job.id


def _gain_per_unit(job: TrainingJob, size: int) -> float:
    gain = job.gain(size) if size else float(job.speedup[job.least]) / job.least
    return round(gain / job.cost, 12)  # so that gains which are equal on paper tie

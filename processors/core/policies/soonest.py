"""`soonest`: the least mean completion time.

Every live job adds one second to the total of completion times each second. So the best division makes the most
progress when each job's speed is weighted by what its remaining work will cost that total: its own time, and the
delay to the longer jobs that it displaces. The longest job displaces nobody, so the weights follow one another from
the longest job to the shortest. For equal curves of the form n^p this is the optimal heSRPT of Berg et al., 2020.
"""

import numpy as np

from paceline.processors.core.base.arrays import NOBODY, Floats, Ints
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.policies.knapsack import Menus, best_choices
from paceline.processors.core.policies.model import Deal, Terms, TrainingJob

# A resize must pay for itself before the next job is expected to finish. Not every finish undoes it, hence the floor.
SHORTEST_HORIZON = 400.0
MOST_PRICES = 4096  # a larger pool is priced in coarser parts


def soonest(deal: Deal, terms: Terms) -> None:
    """The sizes with the greatest sum of weighted speeds, where a change of size is slower by what it costs."""
    jobs = deal.jobs
    speeds = Menus.of([_speeds(job, deal.largest_size(job)) for job in jobs], [job.cost for job in jobs])
    units = deal.spare + sum(job.floor * job.cost for job in jobs)
    remaining = np.array([job.remaining for job in jobs], float)
    least, sizes = np.array([(job.least, job.size) for job in jobs], np.int64).T.copy()
    pauses = np.array([terms.resize_cost - job.pause_left if job.size else 0.0 for job in jobs], float)

    times, rents = np.empty((2, len(jobs)))
    _size_up(*speeds, least, remaining, (len(jobs) - 1) / units, times, rents)
    # Putting a running job behind another costs it a resize, and so does resuming one that was paused.
    restarts = np.array([terms.resize_cost if job.first_start is not None and not job.size else 0.0 for job in jobs])
    longest_first = np.argsort((times + restarts - pauses) * rents, kind="stable")[::-1].copy()
    weights = _weights(speeds, longest_first, units)

    _value(speeds.values, speeds.starts, weights, sizes, remaining, pauses, max(SHORTEST_HORIZON, float(times.min())))
    starts = speeds.starts.tolist()
    menus = [speeds.values[starts[index] + job.floor : starts[index + 1]] for index, job in enumerate(jobs)]
    values = Menus.of(menus, [job.cost for job in jobs]) if any(job.floor for job in jobs) else speeds
    for job, extra in zip(jobs, best_choices(values, deal.spare), strict=True):
        deal.resize(job, job.floor + extra)


def _speeds(job: TrainingJob, reach: int) -> Floats:
    """A resize keeps instances where they are, so a split job stays split unless it shrinks a lot."""
    if job.split_speedup is None:
        return job.speedup[: reach + 1]
    small = min(job.size // 2, reach) + 1
    return np.concatenate((job.speedup[:small], job.split_speedup[small : reach + 1]))


def _weights(speeds: Menus, longest_first: Ints, units: int) -> Floats:
    part = max(int(np.gcd.reduce(speeds.costs)), -(-units // MOST_PRICES))
    widths = np.maximum(speeds.costs // part, 1)
    parts = min(units // part, int((np.diff(speeds.starts) * widths).sum()))
    weights, prices = np.zeros(len(widths)), np.zeros((2, parts))
    _weigh(speeds.values, speeds.starts, widths, speeds.hulls(), longest_first, prices[0], prices[1], weights)
    return weights


@kernel
def _size_up(
    speeds: Floats,
    starts: Ints,
    costs: Ints,
    least: Ints,
    remaining: Floats,
    price: float,
    times: Floats,
    rents: Floats,
) -> None:
    """Each job's time and cost per second at its thriftiest size for this price. Rules out sizes below `least`."""
    for job in range(len(costs)):
        times[job], rents[job] = np.inf, 1.0
        for size in range(1, starts[job + 1] - starts[job]):
            speed, rent = speeds[starts[job] + size], 1 + price * size * costs[job]
            if size < least[job]:
                speeds[starts[job] + size] = -np.inf
            elif speed > 0 and remaining[job] * rent < times[job] * rents[job] * speed:
                times[job], rents[job] = remaining[job] / speed, rent


@kernel
def _weigh(
    speeds: Floats, starts: Ints, widths: Ints, hulls: Ints, order: Ints, prices: Floats, bids: Floats, weights: Floats
) -> None:
    """`prices` holds, cheapest first, what each part of the pool is worth to the jobs weighed so far."""
    for job in order:
        first, width = starts[job], widths[job]
        cost, best, taken = 1.0, np.inf, 0
        for size in range(1, min(starts[job + 1] - first - 1, len(prices) // width) + 1):
            for part in range((size - 1) * width, size * width):
                cost += prices[part]
            if speeds[first + size] > 0 and cost < best * speeds[first + size]:
                best, taken = cost / speeds[first + size], size * width
        weights[job] = best if taken else 0.0

        here, bid = first, taken
        while bid and hulls[here] != NOBODY:
            span = (hulls[here] - here) * width
            bids[max(0, bid - span) : bid] = best * (speeds[hulls[here]] - speeds[here]) / span
            here, bid = hulls[here], max(0, bid - span)
        place, old = 0, taken
        while bid < taken:
            if old < len(prices) and prices[old] < bids[bid]:
                prices[place], old = prices[old], old + 1
            else:
                prices[place], bid = bids[bid], bid + 1
            place += 1


@kernel
def _value(
    speeds: Floats, starts: Ints, weights: Floats, sizes: Ints, remaining: Floats, pauses: Floats, horizon: float
) -> None:
    """Turns speeds into values. A new size loses its pause out of the time to the job's finish, or to the horizon."""
    for job in range(len(weights)):
        for size in range(1, starts[job + 1] - starts[job]):
            speed = speeds[starts[job] + size]
            if speed > 0:
                pause = 0.0 if size == sizes[job] else pauses[job]
                speeds[starts[job] + size] *= weights[job] / (1 + pause * max(speed / remaining[job], 1 / horizon))

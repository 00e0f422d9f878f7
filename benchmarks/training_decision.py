"""How long one decision takes under each training policy.

python benchmarks/training_decision.py [--jobs 1000] [--gpus 4096]
"""

import argparse
import random
from collections.abc import Sequence
from itertools import pairwise
from statistics import median
from time import process_time

import numpy as np
from msgspec.structs import replace

from paceline.events.decisions import Decision
from paceline.events.inputs import Input, SubmitJob
from paceline.events.specs import Policy
from paceline.processors.core.policies import POLICIES, Terms, TrainingJob
from paceline.projections.state import State
from paceline.simulator.compare import under_policy
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario

REPEATS = 5
GPUS_PER_NODE = 8
# The most instances of a job, its GPUs for each instance, and how rough and how bent its curve is.
POOLS = {
    "up to 64": (64, [1], 0.1, 0.2),
    "1-8 GPUs each": (64, [1, 1, 2, 4, 8], 0.1, 0.2),
    "all linear": (64, [1], 0.0, 0.0),
    "up to 1,024": (1024, [1], 0.1, 0.2),
}


def make_job(number: int, chance: random.Random, most: int, costs: list[int], rough: float, bend: float) -> TrainingJob:
    sizes = np.arange(most + 1.0)
    noise = np.array([1 + chance.uniform(-rough, rough) * (size > 1) for size in range(most + 1)])
    least = chance.choice([1, 1, 1, 2])
    return TrainingJob(
        id=number,
        least=least,
        most=most,
        asked=chance.randint(least, 8),
        cost=chance.choice(costs),
        remaining=10 ** chance.uniform(2, 6),
        speedup=noise * sizes / (1 + chance.uniform(0, bend) * np.maximum(sizes - 1, 0)),
        low_queue=chance.random() < 0.5,
    )


def milliseconds(policy: Policy, jobs: list[TrainingJob], gpus: int) -> float:
    """Of a decision after one job has left, with the others running at the sizes that the policy gave them."""
    divide, terms = POLICIES[policy].divide, Terms(resize_cost=30)
    sizes = divide(jobs, gpus, terms)
    running = [replace(job, size=size, first_start=0 if size else None) for job, size in zip(jobs, sizes, strict=True)]
    times = []
    for _ in range(REPEATS):
        began = process_time()
        divide(running[1:], gpus, terms)
        times.append(1000 * (process_time() - began))
    return median(times)


def round_milliseconds(policy: Policy, jobs: list[TrainingJob], gpus: int) -> float:
    """Of the core's whole round in which a job arrives in a full pool: admission, the policy and placement."""
    timeline = [{"at": max(0, job.id + REPEATS + 1 - len(jobs)), "submit": manifest(job)} for job in jobs]
    nodes = [{"name": "node", "count": gpus // GPUS_PER_NODE, "resources": {"gpu": GPUS_PER_NODE}}]
    document = {"settings": {"resize_cost": 30}, "nodes": nodes, "timeline": timeline, "until": REPEATS}
    rounds: list[tuple[float, bool]] = []

    def observe(state: State, inputs: Sequence[Input], decisions: list[Decision]) -> None:
        rounds.append((process_time(), any(isinstance(each.event, SubmitJob) for each in inputs)))

    Simulation(under_policy(parse_scenario(document), policy), observe).run()
    return median(1000 * (end - began) for (began, _), (end, arrival) in pairwise(rounds) if arrival)


def manifest(job: TrainingJob) -> dict[str, object]:
    return {
        "name": f"job-{job.id}",
        "type": "training",
        "instances": job.asked,
        "min_instances": job.least,
        "max_instances": job.most,
        "resources": {"gpu": job.cost},
        "training": {"work": job.remaining, "speedup": dict(enumerate(job.speedup.tolist()))},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--gpus", type=int, default=4096)
    options, chance = parser.parse_args(), random.Random(1)
    pools = [[make_job(number, chance, *shape) for number in range(options.jobs + 1)] for shape in POOLS.values()]
    print(f"{'ms of cpu':18}" + "".join(f"{name:>16}" for name in (*POOLS, "whole round")))
    for policy in POLICIES:
        times = [milliseconds(policy, jobs, options.gpus) for jobs in pools]
        times.append(round_milliseconds(policy, pools[0], options.gpus))
        print(f"{policy:18}" + "".join(f"{time:16.1f}" for time in times), flush=True)


if __name__ == "__main__":
    main()

"""How long one decision takes under each training policy.

python benchmarks/training_decision.py [--jobs 1000] [--gpus 4096]
"""

import argparse
import random
from statistics import median
from time import process_time

import numpy as np
from msgspec.structs import replace

from paceline.processors.core.policies import POLICIES, Terms, TrainingJob

REPEATS = 5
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


def milliseconds(policy: str, jobs: list[TrainingJob], gpus: int) -> float:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--gpus", type=int, default=4096)
    options, chance = parser.parse_args(), random.Random(1)
    pools = [[make_job(number, chance, *shape) for number in range(options.jobs + 1)] for shape in POOLS.values()]
    print(f"{'ms of cpu':18}" + "".join(f"{name:>16}" for name in POOLS))
    for policy in POLICIES:
        print(f"{policy:18}" + "".join(f"{milliseconds(policy, jobs, options.gpus):16.1f}" for jobs in pools))


if __name__ == "__main__":
    main()

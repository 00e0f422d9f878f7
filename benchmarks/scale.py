"""`simulate --json` with a million running tasks, beside a tenth of that size: python -m benchmarks.scale"""

import argparse
from typing import Any

import msgspec

from benchmarks.measuring import report, run_simulate
from benchmarks.workloads import mixed_jobs, mixed_nodes, submitted_at_once

POOLS = [f"/org{org}/team{team}" for org in range(10) for team in range(10)]
INSTANCES = 100
TASKS_PER_NODE = 20


class Output(msgspec.Struct):
    runs: list[msgspec.Raw]


def measure() -> list[list[Any]]:
    rows, costs = [], []
    for nodes in (5000, 50_000):
        jobs = mixed_jobs(nodes * TASKS_PER_NODE // INSTANCES, INSTANCES, POOLS)
        finished = run_simulate(submitted_at_once(mixed_nodes(nodes), [{"name": name} for name in POOLS], jobs))
        running = len(msgspec.json.decode(finished.output, type=Output).runs)
        costs.append(finished.seconds / running)
        figures = f"{finished.seconds:.1f}", f"{1e6 * costs[-1]:.1f}", f"{costs[-1] / costs[0]:.2f}"
        rows.append([f"{nodes:,}", f"{running:,}", *figures, f"{finished.peak_bytes / 2**30:.2f}"])
    return rows


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    report(["nodes", "running tasks", "seconds", "µs a task", "to the smaller", "peak GiB"], measure)

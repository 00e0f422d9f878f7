"""`simulate --json` with a million running tasks in 100 pools, beside a tenth of that size."""

from typing import NamedTuple

import msgspec

from benchmarks.measuring import run_simulate
from benchmarks.peers.figure import Figure
from benchmarks.workloads import mixed_jobs, mixed_nodes, submitted_at_once

NODES, INSTANCES, TASKS_PER_NODE = 50_000, 100, 20
POOLS = [f"/org{org}/team{team}" for org in range(10) for team in range(10)]
MOST_GIB, MOST_GROWTH = 2, 2


class Output(msgspec.Struct):
    runs: list[msgspec.Raw]


class Cost(NamedTuple):
    running: int
    seconds: float
    gib: float

    @property
    def each(self) -> float:
        return 1e6 * self.seconds / self.running

    def __str__(self) -> str:
        return f"{self.running:,} running: {self.seconds:.1f} s of cpu, {self.each:.1f} µs a task, {self.gib:.2f} GiB"


def cost_on(nodes: int) -> Cost:
    jobs = mixed_jobs(nodes * TASKS_PER_NODE // INSTANCES, INSTANCES, POOLS)
    finished = run_simulate(submitted_at_once(mixed_nodes(nodes), [{"name": name} for name in POOLS], jobs))
    running = len(msgspec.json.decode(finished.output, type=Output).runs)
    return Cost(running, finished.seconds, finished.peak_bytes / 2**30)


def measure(with_peers: bool) -> list[Figure]:
    small, large = cost_on(NODES // 10), cost_on(NODES)
    growth = large.each / small.each
    figure = Figure(
        f"simulate, {large.running:,} tasks",
        f"{large.gib:.2f} GiB, {growth:.2f} times the cost",
        f"a tenth, {small.each:.1f} µs a task",
        f"{MOST_GIB} GiB, {MOST_GROWTH} times",
        large.gib < MOST_GIB and growth <= MOST_GROWTH,
        [str(small), str(large)],
    )
    return [figure]

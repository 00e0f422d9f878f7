"""How long a pool takes to win back its reservation, with real agents on Kafka: `python -m benchmarks.reclaim`."""

import os
import statistics
import time
from pathlib import Path

from tests.support.cluster import lines_of
from tests.support.kafka import running_broker
from tests.support.real_nodes import RealCell, real_cell

AGENTS = ("a", "b", "c")
CORES = 12
RESERVED = 8
PREEMPT_AFTER = 2.0
VICTIM_EXIT = 1.0
ALLOWANCE = 1.0
TRIALS = 5


def win_back(cell: RealCell, scratch: Path) -> float:
    """Seconds from before the claim is sent until the last of its processes reads the clock."""
    scratch.mkdir()
    borrowing, claimed = scratch / "borrowing", scratch / "claimed"
    borrow = f"trap 'sleep {VICTIM_EXIT}; exit' TERM; echo >> {borrowing}; sleep 600 & wait"
    cell.submit("borrower", instances=CORES, resources={"cpu": 1}, command=borrow)
    cell.cluster.until(lambda: len(lines_of(borrowing)) == CORES, "the borrower fills the cluster")
    began = time.time()
    claim = f"date +%s.%N >> {claimed}; sleep 600"
    cell.submit("owner", pool="/owner", instances=RESERVED, resources={"cpu": 1}, command=claim)
    cell.cluster.until(lambda: len(lines_of(claimed)) == RESERVED, "the owner has its reservation")
    evicted = sum(run.outcome == "preempted" for run in cell.client.runs("borrower"))
    assert evicted == RESERVED, f"{evicted} tasks were evicted to make room for {RESERVED}"
    cell.cancel_all()
    return max(map(float, lines_of(claimed))) - began


def main() -> None:
    with running_broker() as broker, real_cell(broker, AGENTS) as cell:
        cell.client.configure({"preempt_after": PREEMPT_AFTER})
        cell.client.apply({"kind": "Pool", "name": "/owner", "reservation": {"cpu": RESERVED}})
        times = [win_back(cell, cell.cluster.root / f"trial-{number}") for number in range(TRIALS)]
    target = PREEMPT_AFTER + VICTIM_EXIT + ALLOWANCE
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    print(f"{RESERVED} of {CORES} cores on {len(AGENTS)} agents, {TRIALS} trials")
    print(f"won back in: median {statistics.median(times):.2f} s, longest {max(times):.2f} s")
    print(
        f"target: {target:g} s (preempt_after {PREEMPT_AFTER:g} s + victims' exit {VICTIM_EXIT:g} s + {ALLOWANCE:g} s)"
    )


if __name__ == "__main__":
    main()

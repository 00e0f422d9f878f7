"""Tasks placed per second on 5,000 nodes, beside a bare NumPy best-fit loop: python -m benchmarks.placement"""

import argparse
import json
import time
from typing import Any, get_args

import numpy as np

from benchmarks.measuring import Driver, report, run_simulate
from benchmarks.workloads import Manifest, mixed_jobs, mixed_nodes, submitted_at_once
from paceline.events.inputs import Configure, NodesUp
from paceline.events.specs import DEFAULT_POOL, SECOND, Placement, SettingsChange
from paceline.simulator.scenario import Scenario, Submit, parse_scenario

NODES = 5000
JOBS_PER_ROUND = 100
RESOURCES = ("cpu", "memory", "gpu")


def numpy_rate(scenario: Scenario) -> float:
    """One task at a time, to the node with the least left over. It knows no devices, pools or records."""
    free = np.array([[node.resources.get(name, 0) for node in scenario.nodes] for name in RESOURCES], np.float64)
    scale = 1 / free.max(axis=1)
    (cpu, memory, gpu), left, placed = free, scale @ free, 0
    groups = [step.action.request.spec.groups[0] for step in scenario.timeline if isinstance(step.action, Submit)]
    began = time.process_time()
    for group in groups:
        need = np.array([group.resources.get(name, 0) for name in RESOURCES], np.float64)
        cost = scale @ need
        for _ in range(group.instances):
            fits = (cpu >= need[0]) & (memory >= need[1]) & (gpu >= need[2])
            node = np.where(fits, left, np.inf).argmin()
            if fits[node]:
                free[:, node] -= need
                left[node] -= cost
                placed += 1
    return placed / (time.process_time() - began)


def core_rate(scenario: Scenario, placement: Placement) -> tuple[int, float]:
    """From parsed requests to decisions and the evolved state."""
    driver, seconds = Driver(), 0.0
    driver.decide(0, [NodesUp(nodes=list(scenario.nodes)), Configure(change=SettingsChange(placement=placement))])
    requests = [step.action.request for step in scenario.timeline if isinstance(step.action, Submit)]
    for first in range(0, len(requests), JOBS_PER_ROUND):
        driver.decide(first * SECOND // 1000, requests[first : first + JOBS_PER_ROUND])
        seconds += driver.took
    return len(driver.state.runs), len(driver.state.runs) / seconds


def command_rate(scenario: Manifest) -> tuple[int, float]:
    finished = run_simulate(scenario)
    placed = len(json.loads(finished.output)["runs"])
    return placed, placed / finished.seconds


def measure() -> list[list[Any]]:
    rows = []
    for jobs, instances in ((2000, 100), (20_000, 1)):
        written = submitted_at_once(mixed_nodes(NODES), [], mixed_jobs(jobs, instances, [DEFAULT_POOL]))
        scenario, workload = parse_scenario(written), f"{jobs:,} x {instances}"
        peer = numpy_rate(scenario)
        rows.append([workload, "NumPy loop", None, f"{peer:,.0f}", "1.00"])
        rates = {f"core, {placement}": core_rate(scenario, placement) for placement in get_args(Placement)}
        rates["simulate --json"] = command_rate(written)
        rows += [
            [workload, name, f"{placed:,}", f"{rate:,.0f}", f"{rate / peer:.2f}"]
            for name, (placed, rate) in rates.items()
        ]
    return rows


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    report(["jobs x instances", "placed by", "tasks", "tasks/s", "to NumPy"], measure)

"""The share of GPUs allocated on Alibaba's pod lists, beside the published figures: python -m benchmarks.packing FOLDER

The data, the method and those figures are from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from benchmarks.measuring import find_file, report, run_paceline
from paceline.events.specs import Placement
from paceline.importers import Options, import_files
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import Scenario, parse_scenario

PUBLISHED = {"default": (92.86, 95.23), "cpu250": (91.21, 93.20), "gpuspec33": (80.39, 87.84)}  # best fit, FGD


def allocated(scenario: Scenario, placement: Placement) -> float:
    simulation = Simulation(replace(scenario, settings=replace(scenario.settings, placement=placement)))
    simulation.run()
    jobs = simulation.core.state.jobs.values()
    taken = sum(job.resources_of(run).get("gpu", 0) for job in jobs for run in job.runs.values())
    return 100 * taken / sum(node.resources["gpu"] for node in scenario.nodes)


def measure(folder: Path, seeds: int) -> list[list[Any]]:
    rows = []
    for name, (best_fit, fgd) in PUBLISHED.items():
        files = [find_file(folder, "*node_list_gpu_node.csv*"), find_file(folder, f"*pod_list_{name}.csv*")]
        scenarios = (parse_scenario(import_files(files, Options(pack=seed)).scenario) for seed in range(seeds))
        tight, snug = zip(*((allocated(each, "tight"), allocated(each, "best-fit")) for each in scenarios), strict=True)
        rows.append([name, *(f"{share:.2f}%" for share in (fmean(tight), min(tight), fgd, fmean(snug), best_fit))])
    return rows


def time_the_trace(folder: Path) -> None:
    files = find_file(folder, "*node_list_all_node.csv*"), find_file(folder, "*pod_list_default.csv*")
    imported = run_paceline("import", *files)
    simulated = run_paceline("simulate", "--json", "-", given=imported.output)
    print(
        f"The default list on all nodes, in time: import {imported.seconds:.1f} s, simulate {simulated.seconds:.1f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the openb_*.csv files, which may be gzipped")
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    headers = ["list", "tight", "its worst seed", "published FGD", "best-fit", "published best fit"]
    report(headers, lambda: measure(given.folder, given.seeds))
    time_the_trace(given.folder)

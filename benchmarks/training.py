"""Mean completion time under each training policy, through the simulator.

python benchmarks/training.py POLLUX/workloads/*.csv                       # every policy, on Pollux's workloads
python benchmarks/training.py POLLUX/workloads/*.csv --no-hints
python benchmarks/training.py AFS/trace-*.csv --policy afs-l --each        # a line for each trace
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import get_args

from paceline.events.specs import Policy
from paceline.importers import Options, import_files
from paceline.simulator.compare import Result, result_of, under_policy
from paceline.simulator.engine import simulate
from paceline.simulator.report import completions
from paceline.simulator.scenario import parse_scenario

COLUMNS = ("mean_completion", "p95_completion", "max_completion", "resizes")


def run(policy: Policy, no_hints: bool, path: Path) -> tuple[Result, str]:
    """The result, and the name of the slowest job."""
    scenario = under_policy(parse_scenario(import_files([path], Options(no_hints=no_hints or None)).scenario), policy)
    report = simulate(scenario)
    result, spans = result_of(policy, scenario, report), completions(report.jobs)
    if result.succeeded != result.jobs:
        raise SystemExit(f"{path}: under {policy}, only {result.succeeded} of {result.jobs} jobs succeeded.")
    return result, max(spans, key=spans.__getitem__)


def show(label: str, outcomes: list[tuple[Result, str]]) -> None:
    means = (fmean(getattr(result, column) for result, _ in outcomes) for column in COLUMNS)
    worst, name = max(outcomes, key=lambda outcome: outcome[0].max_completion or 0)
    print(f"{label:32}", *(f"{mean:16,.0f}" for mean in means), f" {name}, {worst.max_completion:,.0f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    parser.add_argument("--policy", action="append", choices=get_args(Policy), help="repeatable; default: all")
    parser.add_argument("--no-hints", action="store_true")
    parser.add_argument("--each", action="store_true", help="a line for each trace, in place of their mean")
    parser.add_argument("--processes", type=int, default=1)
    options = parser.parse_args()
    print(f"{'seconds':32}", *(f"{column:>16}" for column in COLUMNS), " slowest job of all")
    with ProcessPoolExecutor(options.processes) as workers:
        for policy in options.policy or get_args(Policy):
            outcomes = workers.map(partial(run, policy, options.no_hints), options.traces)
            if options.each:
                for path, outcome in zip(options.traces, outcomes, strict=True):
                    show(f"{policy} {path.stem}", [outcome])
            else:
                show(policy, list(outcomes))


if __name__ == "__main__":
    main()

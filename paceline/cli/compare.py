"""`paceline simulate --compare`."""

import shutil
from pathlib import Path
from typing import cast, get_args

from paceline.cli.output import print_json, print_table, progress, say
from paceline.events.errors import InputError
from paceline.events.fields import FieldError, one_of
from paceline.events.specs import SECOND, Policy
from paceline.events.units import show_duration
from paceline.local.terminal import tell
from paceline.simulator.chart import Frame, html_chart, svg_chart, text_chart
from paceline.simulator.compare import Result, result_of, training_jobs, under_policy
from paceline.simulator.report import Report
from paceline.simulator.scenario import Scenario

ALL = "all"
_PICTURES = {".svg": svg_chart, ".html": html_chart}
_CHART_ROWS = 8


def read_policies(written: str) -> list[Policy]:
    names = get_args(Policy) if written == ALL else [name.strip() for name in written.split(",")]
    try:
        return list(dict.fromkeys(cast(Policy, one_of(*get_args(Policy))(name)) for name in names))
    except FieldError as error:
        raise InputError(f"--compare takes `all` or policies between commas. Each {error.problem}") from None


def check_chart(path: Path, scenario: Scenario) -> None:
    if path.suffix not in _PICTURES:
        raise InputError(f"--chart: {path} must end in .svg or .html.")
    if not path.parent.is_dir():
        raise InputError(f"--chart: there is no folder {path.parent}.")
    if not any(node.resources.get("gpu") for node in scenario.all_nodes()):
        raise InputError("--chart shows who held the GPUs, but no node in the scenario has one.")


def write_chart(path: Path, scenario: Scenario, reports: dict[str, Report]) -> None:
    titled = {
        f"{title}: mean completion {_time(report.summary.mean_completion) or 'unknown'}": report
        for title, report in reports.items()
    }
    try:
        path.write_text(_PICTURES[path.suffix](Frame.of(scenario, titled), titled), encoding="utf-8")
    except OSError as error:
        raise InputError(f"--chart: {path}: {error.strerror}.") from None
    tell(f"Wrote {path}.")


def compare(scenario: Scenario, policies: list[Policy], chart: Path | None, as_json: bool) -> None:
    if not training_jobs(scenario):
        raise InputError("--compare tries training policies, but the scenario has no job of the type training.")
    reports: dict[str, Report] = {policy: _simulate(scenario, policy) for policy in policies}
    results = [result_of(policy, scenario, reports[policy]) for policy in policies]
    if as_json:
        print_json(results)
    else:
        _print_results(results)
        if (frame := Frame.of(scenario, reports)).jobs:
            say()
            for line in text_chart(frame, reports, _CHART_ROWS, shutil.get_terminal_size().columns - 1):
                say(line)
    if chart:
        write_chart(chart, scenario, reports)


def _simulate(scenario: Scenario, policy: Policy) -> Report:
    from paceline.simulator.engine import simulate  # loads Numba, which a wrong flag should not wait for

    with progress(f"Simulating {policy}") as done:
        return simulate(under_policy(scenario, policy), done)


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else show_duration(round(seconds) * SECOND)


def _print_results(results: list[Result]) -> None:
    rows = []
    for each in results:
        times = each.mean_completion, each.p95_completion, each.max_completion, each.mean_wait, each.makespan
        rows.append([each.policy, f"{each.succeeded:,}/{each.jobs:,}", *map(_time, times), f"{each.resizes:,}"])
    print_table(["policy", "succeeded", "mean completion", "p95", "slowest", "mean wait", "makespan", "resizes"], rows)

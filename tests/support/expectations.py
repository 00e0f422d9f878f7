"""Judges a simulation's report against the `expect` list of its scenario."""

import math

import pytest

from paceline.events.units import parse_duration
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario
from tests.support.invariants import Auditor

OUTCOMES = ("succeeded", "failed", "preempted", "lost", "stopped")


def alive(runs, time):
    return [run for run in runs if run.start <= time < (math.inf if run.end is None else run.end)]


def fewest_ready(scenario, runs, since):
    submissions = [step["submit"] for step in scenario["timeline"] if step.get("submit", {}).get("name") == runs[0].job]
    truths = {version: job.get("simulate", {}) for version, job in enumerate(submissions, 1)}
    healthy = [run for run in runs if truths[run.version].get("healthy", True)]

    def ready(time):
        waits = ((run, parse_duration(truths[run.version].get("ready_after", 0)) / 1e6) for run in alive(healthy, time))
        return sum(run.start + wait <= time for run, wait in waits)

    return min(ready(time) for time in {since, *(run.end for run in runs if run.end and run.end >= since)})


def observe(scenario, report, expectation, key):
    if "job" not in expectation:
        return getattr(report.summary, key)
    runs = [run for run in report.runs if run.job == expectation["job"]]
    runs = [run for run in runs if run.node == expectation["node"]] if "node" in expectation else runs
    runs = alive(runs, expectation["at"]) if "at" in expectation else runs
    if key == "fewest_ready":
        return fewest_ready(scenario, runs, expectation["since"])
    if key == "most_at_once":
        return max((len(alive(runs, run.start)) for run in runs), default=0)
    if key in OUTCOMES:
        return sum(run.outcome == key for run in runs)
    if key in ("nodes", "versions", "instances"):
        return sorted({getattr(run, key.removesuffix("s")) for run in runs})
    counts = {"runs": len(runs), "node_count": len({run.node for run in runs})}
    return counts[key] if key in counts else getattr(report.jobs[expectation["job"]], key)


def check(scenario):
    """Run it under the invariants, and hold it to each expectation."""
    report = Simulation(parse_scenario(scenario), Auditor()).run()
    assert scenario["expect"]
    for stated in scenario["expect"]:
        running = [{"job": job, "at": stated["at"], "runs": runs} for job, runs in stated.get("running", {}).items()]
        for expectation in running or [stated]:
            for key in expectation.keys() - {"job", "at", "since", "node"}:
                got, wanted = observe(scenario, report, expectation, key), expectation[key]
                if isinstance(wanted, dict):
                    assert got is not None, (expectation, key)
                    assert wanted.get("min", -math.inf) <= got <= wanted.get("max", math.inf), (expectation, key)
                else:
                    near = pytest.approx(wanted, abs=0.01) if isinstance(wanted, int | float) else wanted
                    assert got == near, (expectation, key)

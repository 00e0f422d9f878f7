"""Publishes the jobs of a scenario to a real broker, with its nodes simulated and its time compressed.

It exits 1 unless every job is placed, the projections agree with what the nodes were told, and replay equals get.
Run it from the root of the checkout: python -m benchmarks.kafka_trace SCENARIO
"""

import argparse
import asyncio
import sys
import time
from collections import Counter, defaultdict
from typing import Any

from benchmarks.kafka_cell import Cell, describe_machine, running_cell
from paceline.events.commands import StartRuns
from paceline.events.errors import InputError, PacelineError
from paceline.events.manifests import job_manifest, pool_manifest, settings_manifest
from paceline.events.specs import SettingsChange
from paceline.simulator.scenario import Scenario, Submit, read_scenario

TICK = 0.02  # seconds


class Trace:
    """Plays the timeline, and ends each run once its compressed duration is over."""

    def __init__(self, path: str, seconds: float) -> None:
        self.scenario: Scenario = read_scenario(path)
        self.submits = [(step.at, step.action) for step in self.scenario.timeline if isinstance(step.action, Submit)]
        if not self.submits or len(self.submits) < len(self.scenario.timeline) or not self.scenario.nodes:
            raise InputError(f"{path}: this needs nodes, and a timeline of valid `submit` actions and no others.")
        self.jobs = {submit.request.spec.name: submit for _, submit in self.submits}
        span = max(at + (truth.duration or 0) for at, submit in self.submits for truth in submit.truths)
        self.scale = seconds / max(span, 1)
        self.started: Counter[str] = Counter()
        self.ends: defaultdict[int, list[int]] = defaultdict(list)  # by tick
        self.finished = 0

    def on_start(self, start: StartRuns) -> None:
        submit = self.jobs[start.launch.job]
        self.started[start.launch.job] += len(start.runs)
        duration = submit.truths[submit.request.spec.group_index(start.instances[0])].duration
        if duration is not None:
            self.ends[int((time.monotonic() + duration * self.scale) / TICK)] += start.runs

    async def play(self, cell: Cell) -> None:
        """Returns once all is published, every run that can end has, and the cell has nothing more to say."""
        setup = [pool_manifest(pool) for pool in self.scenario.pools]
        if self.scenario.settings != SettingsChange():
            setup.append(settings_manifest(self.scenario.settings))
        await cell.bus.publish_many([cell.request(f"setup-{n}", apply=each) for n, each in enumerate(setup)])
        began, published = time.monotonic(), 0
        while published < len(self.submits) or self.ends or not await self._settled(cell):
            await asyncio.sleep(TICK)
            now, due = time.monotonic(), []
            while published < len(self.submits) and self.submits[published][0] * self.scale <= now - began:
                request = self.submits[published][1].request
                manifest = {"command": ["true"]} | job_manifest(request.spec)
                owner = {"owner": request.owner} if request.owner else {}
                due.append(cell.request(f"job-{published}", apply=manifest, **owner))
                published += 1
            await cell.bus.publish_many(due)
            for tick in [tick for tick in self.ends if tick * TICK <= now]:
                self.finished += len(self.ends[tick])
                cell.sink.finish(self.ends.pop(tick))

    async def _settled(self, cell: Cell) -> bool:
        before = cell.sink.started
        await cell.until(lambda: (cell.cluster.get("status") or {}).get("backlog") == 0, "all requests are answered")
        await cell.until(lambda: cell.sink.forgotten >= self.finished, "all results are acknowledged")
        await asyncio.sleep(1)
        return cell.sink.started == before


def faults(trace: Trace, cell: Cell, served: dict[str, Any], replayed: dict[str, Any]) -> list[str]:
    jobs = {job["name"]: job for job in served["jobs"]}
    checks = {
        "jobs missing from the projections": trace.jobs.keys() - jobs.keys(),
        "jobs not placed whole": {
            name for name, submit in trace.jobs.items() if trace.started[name] < submit.request.spec.instances
        },
        "jobs whose start the projections and the nodes disagree on": {
            name for name, job in jobs.items() if (job["started"] is not None) != (name in trace.started)
        },
        "nodes whose runs the projections and the sink disagree on": {
            node["name"] for node in served["nodes"] if node["runs"] != len(cell.sink.held[node["name"]])
        },
        "nodes not ready": {node["name"] for node in served["nodes"] if node["state"] != "ready"},
        "listings that replay and get disagree on": {kind for kind in served if served[kind] != replayed[kind]},
    }
    return [f"{len(names)} {what}, such as {min(names)}" for what, names in checks.items() if names]


async def check(trace: Trace) -> list[str]:
    async with running_cell(trace.scenario.nodes, trace.on_start) as cell:
        began = time.perf_counter()
        await trace.play(cell)
        played = time.perf_counter()
        served = await asyncio.to_thread(cell.cluster.listings)
        listed = time.perf_counter()
        replayed = await asyncio.to_thread(cell.cluster.json, "replay")
        states = ", ".join(f"{count:,} {state}" for state, count in Counter(j["state"] for j in served["jobs"]).items())
        print(f"{len(trace.jobs):,} jobs on {len(served['nodes']):,} heartbeating nodes; {describe_machine()}")
        print(f"{cell.sink.started:,} runs started in {played - began:.1f} s; jobs: {states}")
        print(f"get took {listed - played:.1f} s, and replay {time.perf_counter() - listed:.1f} s")
        return faults(trace, cell, served, replayed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", help="a scenario file, such as `paceline import` writes")
    parser.add_argument("--seconds", type=float, default=20, help="how long the whole timeline takes")
    flags = parser.parse_args()
    try:
        trace = Trace(flags.scenario, flags.seconds)
    except (PacelineError, OSError) as error:
        parser.error(str(error))
    if found := asyncio.run(check(trace)):
        sys.exit("\n".join(found))
    print("Every job was placed and is in the projections, and replay equals get.")


if __name__ == "__main__":
    main()

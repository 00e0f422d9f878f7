"""What one job costs the core and the state, beside the last release: python -m benchmarks.core_cost [JOBS]

Each side runs this file in a process of its own, so it imports only what both have.
"""

import argparse
import gc
import json
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import msgspec
import psutil

from paceline.events.decisions import Decision
from paceline.events.inputs import Configure, Input, InputEvent, NodesUp, RunsExited, SetPool, SubmitJob
from paceline.events.specs import CORE, HOUR, SECOND, Group, JobSpec, NodeSpec, PoolSpec, SettingsChange
from paceline.processors.core.engine import Core, warm_up
from paceline.projections.evolve import begin_round, evolve
from paceline.projections.state import Cell, Job, Node, Pool, State

try:
    from paceline.projections.state.history_lookup import HistoryLookup
except ImportError:
    from paceline.projections.recall import Recall as HistoryLookup  # type: ignore[import-not-found,no-redef]

T = TypeVar("T")

POOLS = [f"/team-{number}" for number in range(20)]
JOBS_PER_NODE = 40  # of which about half fit
NODE_CORES = 170
LIVES, ROUND = 5000, 100
QUOTAS = {"max_live_jobs", "max_stored_bytes"} & {*SettingsChange.__struct_fields__}  # the release has none
NO_QUOTA = Configure(change=msgspec.convert(dict.fromkeys(QUOTAS, 1 << 60), SettingsChange))


def unlike_jobs() -> Iterator[SubmitJob]:
    chance = random.Random(0)
    while True:
        tag, cores = f"{chance.getrandbits(40):010x}", chance.randint(1, 16)
        resources = {"cpu": cores * CORE, "memory": cores * chance.randint(1024, 6144) << 20}
        command = ("python", "score.py", "--input", f"/data/{tag}", "--seed", str(chance.getrandbits(20)))
        spec = JobSpec(
            name=f"score-{tag}",
            pool=chance.choice(POOLS),
            groups=(Group(resources=resources, command=command),),
            env={"RUN_TAG": tag},
            time_limit=chance.choice([None, 12 * HOUR]),
        )
        yield SubmitJob(id=f"{chance.getrandbits(128):032x}", spec=spec)


class Cluster:
    def __init__(self, nodes: int) -> None:
        self.state = State()
        self.core = Core(self.state)
        self.journal: list[list[Decision]] = []
        self.seconds = 0.0
        pools = (SetPool(spec=PoolSpec(name=name)) for name in POOLS)
        self.decide([self.nodes(range(nodes)), NO_QUOTA, *pools], "admin")

    def nodes(self, numbers: range) -> NodesUp:
        resources = {"cpu": NODE_CORES * CORE, "memory": NODE_CORES << 32}
        return NodesUp(nodes=[NodeSpec(name=f"node-{number}", resources=dict(resources)) for number in numbers])

    def decide(self, events: Sequence[InputEvent], role: Any = "user") -> float:
        inputs, seq = [Input(event, "ana", role=role) for event in events], self.state.cell.seq + 1
        decisions, seconds = timed(lambda: self.core.decide(seq, seq * SECOND // 1000, inputs, HistoryLookup()))
        self.state.take_changes()
        self.journal.append(decisions)
        self.seconds += seconds
        return seconds


def timed(work: Callable[[], T]) -> tuple[T, float]:
    began = time.process_time()
    return work(), time.process_time() - began


def lives(jobs: int, per_round: int) -> tuple[float, float]:
    """Microseconds to decide, and to fold, a job's whole life. Each round ends the jobs of the one before.

    One other job waits throughout, for its pool's limit.
    """
    cluster, arrivals = Cluster(100), unlike_jobs()
    other = JobSpec(name="other", groups=(Group(instances=2, resources={"cpu": CORE}),))
    cluster.decide([SetPool(spec=PoolSpec(name=other.pool, limit={"cpu": CORE})), SubmitJob(spec=other)], "admin")
    cluster.seconds = 0.0
    for size in [per_round] * (jobs // per_round) + [0]:
        runs = list(cluster.state.runs)[1:]
        exits = RunsExited(
            runs=runs, causes=["exited"] * len(runs), exit_codes=[0] * len(runs), messages=[""] * len(runs)
        )
        cluster.decide([exits, *islice(arrivals, size)])
    assert (len(cluster.state.jobs), cluster.state.cell.next_run) == (1, jobs + 2)
    state = State()

    def fold(rounds: list[list[Decision]]) -> None:
        for decisions in rounds:
            begin_round(state, state.cell.seq + 1, state.cell.time + 1000)
            for decision in decisions:
                evolve(state, decision)
            state.take_changes()

    fold(cluster.journal[:2])
    return 1e6 * cluster.seconds / jobs, 1e6 * timed(lambda: fold(cluster.journal[2:]))[1] / jobs


def resident() -> int:
    gc.collect()
    return int(psutil.Process().memory_info().rss)


def standing(jobs: int) -> dict[str, float]:
    """A cell where about half of the jobs wait."""
    cluster, arrivals, nodes = Cluster(jobs // JOBS_PER_NODE), unlike_jobs(), jobs // JOBS_PER_NODE
    before = resident()
    for _ in range(jobs // 1000):
        cluster.decide(list(islice(arrivals, 1000)))
        cluster.journal.clear()
    state, grown = cluster.state, resident() - before
    assert len(state.jobs) == jobs
    figures = {
        "bytes for each live job, with the queue": grown / jobs,
        "ms for a full garbage collection": 1e3 * timed(gc.collect)[1],
        "ms for the round in which a node joins": 1e3 * cluster.decide([cluster.nodes(range(nodes, nodes + 1))]),
        "ms for the round that edits a pool": 1e3
        * cluster.decide([SetPool(spec=PoolSpec(name=POOLS[0], share=2))], "admin"),
        "ms for the round that edits a setting": 1e3
        * cluster.decide([Configure(change=SettingsChange(node_timeout=60 * SECOND))], "admin"),
    }
    stored = msgspec.msgpack.encode(
        [state.cell, *([*each.values()] for each in (state.jobs, state.nodes, state.pools))]
    )
    decode = msgspec.msgpack.Decoder(tuple[Cell, list[Job], list[Node], list[Pool]]).decode
    del cluster, state
    gc.collect()
    restored, seconds = timed(lambda: State.restore(*decode(stored)))
    figures["µs a job to restore the state"] = 1e6 * seconds / jobs
    figures["µs a job to make a core for it"] = 1e6 * timed(lambda: Core(restored))[1] / jobs
    return figures


def figures_here(jobs: int) -> dict[str, float]:
    warm_up()
    figures = standing(jobs)
    decided, folded = lives(LIVES, ROUND)
    return {
        f"µs to decide a job's life, in rounds of {ROUND}": decided,
        "µs to decide a job's life, in rounds of 1": lives(LIVES // 5, 1)[0],
        "µs to fold a job's life": folded,
        **figures,
    }


def compare(jobs: int) -> None:
    from benchmarks.measuring import report
    from benchmarks.release import RELEASE, released_python

    def figures_of(python: list[str]) -> Any:
        command = [*python, __file__, str(jobs), "--alone"]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)

    def measure() -> list[list[Any]]:
        ours, theirs = figures_of([sys.executable, "-P"]), figures_of(released_python())
        return [[name, f"{ours[name]:,.1f}", f"{old:,.1f}", f"{old / ours[name]:,.1f}"] for name, old in theirs.items()]

    report(["figure", "now", RELEASE, "times less"], measure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", type=int, nargs="?", default=20_000, help="how many live at once; a multiple of 1,000")
    parser.add_argument("--alone", action="store_true", help="leave out the release, and print JSON")
    options = parser.parse_args()
    if options.alone:
        print(json.dumps(figures_here(options.jobs), ensure_ascii=False, indent=1))
    else:
        compare(options.jobs)

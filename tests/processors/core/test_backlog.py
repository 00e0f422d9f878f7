"""Behind a long queue of unlike jobs, the index finds what a scan would, and a round does little besides."""

import os
from collections import Counter
from random import Random

import numpy as np
import pytest

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests import parse_node
from paceline.processors.core.cache.enqueue import Enqueuer
from paceline.processors.core.explain import cache_of
from paceline.processors.core.preemption.attempt import Attempt
from paceline.processors.core.queue.table import AMOUNTS, MOST
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario
from tests.support.bench import Bench
from tests.support.invariants import copy_of

SCENARIOS = int(os.environ.get("PACELINE_TEST_SEEDS", "4"))
NODES = [{"name": f"n{n}", "resources": {"cpu": 16, "memory": "64Gi"}} for n in range(4)]


def unlike(rng):
    return {"cpu": rng.randint(1, 12), "memory": f"{rng.randint(512, 40_000)}Mi"}


def backlog(rng, jobs, pools, priorities=(0,), gpus=False, limits=False):
    def job(number):
        resources = unlike(rng) | ({"gpu": rng.choice([0.5, 1, 2])} if gpus and rng.random() < 0.4 else {})
        about = {"name": f"j{number}", "pool": f"/p{rng.randrange(pools)}", "priority": rng.choice(priorities)}
        about["preemptible"] = not limits or rng.random() < 0.8
        return about | {"resources": resources, "simulate": {"duration": rng.randint(60, 600)}}

    def pool(number):
        reserved = {"cpu": rng.choice([0, 24, 60]) // pools, "gpu": gpus * (number < 4)}
        limit = {"limit": {"cpu": 40}} if limits and number % 2 else {"lend": not limits or number > 0}
        return limit | {"name": f"/p{number}", "share": rng.randint(1, 3), "reservation": reserved}

    nodes = [node | {"resources": node["resources"] | {"gpu": 2 * gpus}} for node in NODES]
    timeline = [{"at": 0, "submit": job(number)} for number in range(jobs)]
    return {"nodes": nodes, "pools": [*map(pool, range(pools))], "timeline": timeline}


@pytest.fixture
def counts(monkeypatch):
    """Of preemption attempts by outcome, and of jobs enqueued."""
    counts, run, enqueue = Counter(), Attempt.run, Enqueuer.enqueue

    def counted_run(attempt):
        counts["won" if (won := run(attempt)) else "failed"] += 1
        return won

    monkeypatch.setattr(Attempt, "run", counted_run)
    monkeypatch.setattr(Enqueuer, "enqueue", lambda *given: counts.update(["enqueued"]) or enqueue(*given))
    return counts


@pytest.mark.parametrize("seed", range(4))
def test_freed_room_goes_to_the_jobs_that_a_scan_of_the_queue_would_choose(seed):
    rng, bench = Random(seed), Bench(NODES[:1], hold_after="1d", preemption=False)
    bench.round(*(bench.submission(name=f"j{n}", resources=unlike(rng), priority=rng.randrange(3)) for n in range(150)))
    started = 0
    while bench.state.runs:
        jobs = sorted(bench.state.jobs.values(), key=lambda job: (-job.spec.priority, job.id))
        ending, expected = rng.choice([job for job in jobs if job.runs]), []
        needs = {job.id: np.array([job.resources[0]["cpu"], job.resources[0]["memory"]]) for job in jobs}
        free = np.array([16_000, 64 << 30]) - sum(needs[job.id] for job in jobs if job.runs and job is not ending)
        for job in jobs:
            if not job.runs and (needs[job.id] <= free).all():
                free, expected = free - needs[job.id], [*expected, job.id]
        bench.exit(ending.name)
        assert [placed.job for placed in bench.of(d.RunsPlaced)] == expected
        started += len(expected)
    assert started > 140


@pytest.mark.parametrize(
    ("seed", "pools", "priorities", "gpus"),
    [(0, 3, (0,), False), (1, 4, (0, 1), False), (2, 3, (0,), True), (3, 10, (0,), False), (4, 10, (0, 2), True)],
)
def test_no_job_is_ruled_out_that_an_attempt_would_let_preempt(seed, pools, priorities, gpus, counts):
    """With too few kinds of job for a crowd, whatever could preempt has done so by the end of each round."""
    tried = 0

    def try_all(state, inputs, decisions):
        nonlocal tried
        if state.cell.time < state.cell.settings.preempt_after or any(run.stop for run in state.runs.values()):
            return
        cache, preempted = cache_of(copy_of(state)), simulation.core.cache.memory.preemptions
        for number, row in cache.job_rows.items():
            has_waited = state.cell.time >= row.job.waiting_since + state.cell.settings.preempt_after
            if row.entries and has_waited and (number not in preempted or preempted[number].instances < 3):
                ask, tried = cache.queue.ask(row.entries[0]), tried + 1
                attempt = Attempt(cache.state, cache.cluster, cache.usage, cache.fit, cache.slack, ask)
                assert not (attempt.run() and attempt.evictions), f"{row.job.name} at {state.cell.time}"

    for number in range(SCENARIOS):
        scenario = backlog(Random(f"{seed} {number}"), 32, pools, priorities, gpus, limits=number % 2)
        (simulation := Simulation(parse_scenario(scenario), try_all)).run()
    assert tried > 300
    assert counts["won"]


def test_hardly_any_attempt_to_preempt_fails(counts):
    Simulation(parse_scenario(backlog(Random(0), 400, 3))).run()
    assert counts["won"] > 20
    assert counts["failed"] < counts["won"]


def test_a_change_to_nodes_or_pools_enqueues_only_the_jobs_that_it_concerns(counts):
    rng, bench = Random(0), Bench([*NODES, {"name": "large", "resources": {"cpu": 32, "memory": "64Gi"}}])
    bench.pool(name="/other")
    bench.round(*(bench.submission(name=f"j{n}", resources=unlike(rng)) for n in range(100)))
    bench.submit(name="wide", resources={"cpu": 32}, pool="/other")
    counts.clear()
    bench.round(i.NodesUp(nodes=[parse_node({"name": "tiny", "resources": {"cpu": 0.5}})]))
    bench.pool(name="/default", share=3)
    assert counts["enqueued"] == 0
    bench.pool(name="/other", order="shortest")
    assert counts["enqueued"] == 1
    bench.round(i.DrainNode(node="large"))
    assert bench.job("wide").why_waiting.code == "no_fit"
    assert counts["enqueued"] < 10


def test_the_first_jobs_of_a_line_are_told_when_their_reason_changes():
    bench = Bench(NODES[:1])
    bench.pool(name="/default", limit={"cpu": 16})
    bench.round(*(bench.submission(name=f"j{n}", resources={"cpu": 16, "memory": f"{n + 9}Mi"}) for n in range(40)))
    assert Counter(job.why_waiting.code for job in bench.state.jobs.values() if not job.runs) == {"pool_limit": 39}
    bench.pool(name="/default", limit={"cpu": 64})
    (told,) = bench.of(d.JobsWaiting)
    assert (told.reason.code, told.jobs) == ("no_room", list(range(2, 18)))


def test_each_entry_sums_up_its_subtree_after_any_changes():
    rng, bench = Random(0), Bench(NODES[:1], preemption=False)
    shapes = [unlike(rng) for _ in range(30)]
    for batch in range(10):
        ending = rng.sample(list(bench.state.jobs.values()), len(bench.state.jobs) // 3)
        limits = [rng.randint(1, 1000) for _ in range(40)]
        coming = [
            bench.submission(name=f"j{batch}-{n}", resources=rng.choice(shapes), time_limit=f"{limit}h")
            for n, limit in enumerate(limits)
        ]
        bench.round(*(i.CancelJob(job=job.uid) for job in ending), *coming)
    table = bench.core.cache.queue.table

    def subtree(index):
        if index < 0:
            return []
        own = table.entries[index]
        members = [*subtree(own["left"]), index, *subtree(own["right"])]
        entries = table.entries[members]
        amounts = table.needs[entries["job_class"], AMOUNTS]
        assert table.entries[own["first"]]["job"] == entries["job"].min()
        assert own["least_limit"] == entries["limit"].min()
        assert (table.bounds[index, AMOUNTS] == amounts.min(axis=0)).all()
        assert (table.bounds[index, MOST] == amounts.max(axis=0)).all()
        return members

    (line,) = table.lines[table.lines["entries"] > 0]
    entries = table.entries[subtree(line["root"])]
    waiting = [job for job in bench.state.jobs.values() if not job.runs]
    assert sorted(entries["job"]) == [job.id for job in waiting]
    assert line["classes"] == len(set(entries["job_class"])) == len({repr(job.resources) for job in waiting})

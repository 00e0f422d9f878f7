"""The cache is a function of the state, and the states of jobs and instances move only as their tables say."""

import os
from collections import Counter

import numpy as np
import pytest

from paceline.events import decisions as d
from paceline.processors.core.base.arrays import NOBODY
from paceline.processors.core.explain import cache_of
from paceline.processors.core.jobs.transitions import (
    INSTANCE_TRANSITIONS,
    JOB_TRANSITIONS,
    MOVES_JOB,
    check_transition,
    phase_of,
)
from paceline.processors.core.queue.table import OWNER_HEADROOM
from paceline.projections.evolve import begin_round, evolve
from paceline.projections.state import State
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario
from tests.support.bench import Bench
from tests.support.histories import contended
from tests.support.invariants import copy_of
from tests.support.workloads import batch_job, long_running_job, random_scenario, revocable_job, training_job

SEEDS = range(int(os.environ.get("PACELINE_TEST_SEEDS", "4")))
EVERY_KIND = (batch_job, long_running_job, revocable_job, training_job)
WORKLOADS = {"mixed": lambda seed: random_scenario(seed, EVERY_KIND, upheaval=True, until=1500), "contended": contended}


def named(cache, amounts):
    return {
        name: round(amount, 2)
        for name, amount in zip(cache.cluster.columns.names, amounts.tolist(), strict=True)
        if round(amount, 2)
    }


def nodes_of(cache):
    tables, nominated = cache.cluster.tables, cache.cluster.tables.nominated.copy()
    nominations = tables.nodes["nominations"].copy()
    if waiting := cache.memory.pinned_waiting:  # this part of the arrays is memory
        np.subtract.at(nominated, *waiting)
        np.subtract.at(nominations, waiting[0], 1)
    spare = cache.slack.spare()
    for name, row in cache.cluster.index.items():
        about = tables.nodes[row]
        reserved = about["backfill_pool"] != NOBODY and (
            cache.usage.names[about["backfill_pool"]],
            about["backfill_start"],
        )
        amounts = [named(cache, table[row]) for table in (tables.capacity, tables.free, nominated, tables.backfill)]
        devices = tables.devices[row, : about["gpus"]].tolist()
        yield name, (amounts, devices, about["earliest"], nominations[row], reserved, spare[row].tolist())


def runs_of(cache):
    for number, slot in zip(cache.state.runs, cache.cluster.slots(cache.state.runs), strict=True):
        run = cache.cluster.runs[slot]
        terms = run[["id", "gpus", "ends", "started", "priority", "evictable", "training_job"]].tolist()
        held = named(cache, cache.cluster.tables.holding[slot])
        yield number, (cache.cluster.names[run["node"]], cache.usage.names[run["pool"]], terms, held)


def pools_of(cache):
    usage = cache.usage
    for name in cache.state.pools:
        row = usage.index[name]
        top_job = usage.top_jobs[row].id if row in usage.top_jobs else None
        amounts = [
            named(cache, each) for each in (*usage.amounts[row], usage.shares.entitled[row], cache.slack.by_pool[name])
        ]
        owners = {
            owner: [named(cache, each) for each in use] for (pool, owner), use in usage.owners.items() if pool == name
        }
        yield name, (amounts, owners, usage.pools["lowest_priority"][row], top_job, usage.running_jobs[name])


def queue_of(cache):
    queue, table = cache.queue, cache.queue.table
    for key, line in queue.lines.rows.items():
        if entries := queue.first_entries([line]).tolist():
            about = table.lines[line][["entries", "classes", "too_many_jobs"]].tolist()
            own = table.entries[entries][["job", "group", "key", "limit", "since", "count", "wanted", "feasible"]]
            tops = [cache.usage.top_entry(key.pool) == entry for entry in entries]
            yield key, (about, own.tolist(), tops, [named(cache, each) for each in table.sums[line, :OWNER_HEADROOM]])


def contents(cache):
    """By name and id, since rows are numbered in the order of their making."""
    cache.refresh()
    index = cache.index
    return {
        "nodes": dict(nodes_of(cache)),
        "runs": dict(runs_of(cache)),
        "pools": dict(pools_of(cache)),
        "queue": dict(queue_of(cache)),
        "capacity": named(cache, cache.cluster.capacity),
        "active": cache.usage.active,
        "watchers": cache.fit.watchers,
        "next timer": cache.timers.earliest(),
        "kinds": [set(each) for each in (index.daemons, index.pinned, index.reserving, index.draining, index.excluded)],
        "groups": [
            {key: set(jobs) for key, jobs in each.items()} for each in (index.dependents, index.copies, index.training)
        ],
        "revocable": index.revocable,
        "nominated": set(index.nominated),
        "counts": [+Counter(each) for each in (index.jobs_in, index.holdings.jobs, index.holdings.stored)],
    }


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_rebuilt_cache_equals_the_maintained_one_after_every_round(workload, seed):
    def compare(state, inputs, decisions):
        maintained, rebuilt = contents(simulation.core.cache), contents(cache_of(copy_of(state)))
        for part, expected in rebuilt.items():
            assert maintained[part] == expected, f"{part} after round {state.cell.seq}"

    simulation = Simulation(parse_scenario(WORKLOADS[workload](seed)), compare)
    assert simulation.run().runs


def test_jobs_and_instances_move_only_as_their_tables_say():
    jobs, instances = set(), set()

    def follow(live, inputs, decisions):
        begin_round(state, live.cell.seq, live.cell.time)
        for decision in decisions:
            job = state.jobs.get(getattr(decision, "job", 0))
            phase, slots = (phase_of(job), job.slots.copy()) if job else (None, ())
            evolve(state, decision)
            if job and (phase_of(job) != phase or type(decision) in MOVES_JOB):
                jobs.add((phase, type(decision), phase_of(job)))
            for instance in range(min(len(slots), len(job.slots)) if job else 0):
                if slots[instance] != job.slots[instance]:
                    instances.add((slots[instance], type(decision), job.slots[instance]))

    for scenario in (workload(seed) for workload in WORKLOADS.values() for seed in range(12)):
        state = State()
        Simulation(parse_scenario(scenario), follow).run()
    for seen, table in ((jobs, JOB_TRANSITIONS), (instances, INSTANCE_TRANSITIONS)):
        allowed = {(old, kind, new) for old, moves in table.items() for kind, ends in moves.items() for new in ends}
        assert seen <= allowed
        assert len(seen) > len(allowed) / 2


def test_an_impossible_move_is_refused_before_it_reaches_the_journal():
    bench = Bench([{"name": "host", "resources": {"cpu": 1}}])
    bench.submit(name="once", resources={"cpu": 1})
    (placed,) = bench.of(d.RunsPlaced)
    for decision in (placed, d.JobEnded(job=placed.job, state="succeeded")):
        with pytest.raises(AssertionError, match="rules out"):
            check_transition(bench.job("once"), decision)

"""A standby's cache has followed the journal. From the epoch marker on, it must decide as one loaded from the state."""

import os
from random import Random

import pytest

from paceline.events import decisions as d
from paceline.events.inputs import Input, Wake
from paceline.events.specs import PoolSpec
from paceline.processors.core.cache import follower as following
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.cache.follower import Follower
from paceline.processors.core.engine import Core
from paceline.processors.core.explain import cache_of, explain_live, pools_of, unmet_demand
from paceline.projections.evolve import begin_round
from paceline.projections.state import State
from paceline.projections.state.history_lookup import HistoryLookup
from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario
from tests.support.histories import contended
from tests.support.invariants import copy_of
from tests.support.workloads import batch_job, long_running_job, random_scenario, revocable_job, training_job

SEEDS = range(int(os.environ.get("PACELINE_TEST_SEEDS", "4")))
EVERY_KIND = (batch_job, long_running_job, revocable_job, training_job)
ROUNDS_COMPARED = 25


def choosy(seed):
    """More selectors than have bits of their own, and a long queue in pools that tie and that come late."""
    rng = Random(seed)
    nodes = [{"name": f"n{n}", "resources": {"cpu": 8, "gpu": 2}, "labels": {"zone": f"z{n}"}} for n in range(8)]
    pools = [{"name": f"/p{9 - n}", "order": rng.choice(["fifo", "fair", "shortest"])} for n in range(4)]

    def job(number):
        zones, lasts = [f"z{n}" for n in rng.sample(range(8), rng.randint(2, 5))], rng.choice([20, 60, 200])
        resources = {"cpu": rng.randint(1, 6), "gpu": rng.choice([0.5, 1, 2])}
        about = {"name": f"j{number}", "pool": rng.choice(pools[: 1 + number // 8])["name"], "owner": rng.choice("uvw")}
        return about | {"resources": resources, "require": {"zone": zones}, "simulate": {"duration": lasts}}

    timeline = [{"at": 10 * (number // 4), "submit": job(number)} for number in range(120)]
    created = [{"at": 20 * number, "pool": pool} for number, pool in enumerate(pools)]
    return {"nodes": nodes, "timeline": sorted(created + timeline, key=lambda step: step["at"]), "until": 600}


WORKLOADS = {
    "mixed": lambda seed: random_scenario(seed, EVERY_KIND, upheaval=True, until=1500),
    "contended": contended,
    "choosy": choosy,
}


def recorded(scenario):
    rounds = []
    Simulation(parse_scenario(scenario), lambda state, *rest: rounds.append((state.cell.time, *rest))).run()
    return rounds


def follow(rounds, rng):
    """As a standby does that starts at some round, and is asked for its cache now and then."""
    state = State()
    follower, start = Follower(state), rng.choice([0, rng.randrange(len(rounds))])
    if not start:
        follower.cache()
    for seq, (time, _, decisions) in enumerate(rounds, 1):
        begin_round(state, seq, time)
        for decision in decisions:
            follower.fold(decision)
        follower.end_round()
        if seq > start and (not follower.is_warm or rng.random() < 0.2):
            follower.cache()
        state.take_changes()
    return state, follower


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_core_with_a_warm_cache_decides_as_a_new_one(workload, seed, monkeypatch):
    monkeypatch.setattr(following, "MOST_UNSETTLED", 30)
    rounds, rng, decided = recorded(WORKLOADS[workload](seed)), Random(seed), 0
    for marker in rng.sample(range(1, len(rounds)), min(4, len(rounds) - 1)):
        state, follower = follow(rounds[:marker], rng)
        cores = Core(copy_of(state)), Core(state, follower.cache_as_loaded())
        histories = HistoryLookup(), HistoryLookup()
        later = [(rounds[marker][0], [Input(Wake())], []), *rounds[marker : marker + ROUNDS_COMPARED]]
        for seq, (time, inputs, _) in enumerate(later, marker + 1):
            new, warm = (
                (core.decide(seq, time, inputs, history), core.next_wake())
                for core, history in zip(cores, histories, strict=True)
            )
            assert warm == new, f"round {seq}, after a takeover at {marker}"
            decided += len(new[0])
    assert decided


@pytest.mark.parametrize("seed", SEEDS[:2])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_warm_cache_answers_as_a_new_one(workload, seed):
    def answers(cache):
        return pools_of(cache), unmet_demand(cache), [explain_live(cache, job) for job in cache.state.jobs.values()]

    rounds, rng = recorded(WORKLOADS[workload](seed)), Random(seed)
    for last in rng.sample(range(1, len(rounds)), 3):
        state, follower = follow(rounds[:last], rng)
        assert answers(follower.cache()) == answers(cache_of(copy_of(state)))


def test_a_takeover_does_not_load_the_state_unless_the_rows_differ(monkeypatch):
    rounds, loads, load = recorded(choosy(0)), [], Cache.load
    monkeypatch.setattr(Cache, "load", lambda cache: loads.append(cache) or load(cache))
    created = d.PoolSet(spec=PoolSpec(name="/a"))
    for last, expected in (([], 0), ([created], 0), ([created, d.PoolDeleted(pool="/a")], 1)):
        state, follower = follow(rounds[:30], Random(0))
        follower.cache_as_loaded()
        for decision in last:
            follower.fold(decision)
            follower.end_round()
        loads.clear()
        Core(state, follower.cache_as_loaded())
        assert len(loads) == expected

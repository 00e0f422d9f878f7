from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paceline.processors.core.policies import POLICIES, Terms, TrainingJob

FREE = Terms()
ELASTIC = [name for name, policy in POLICIES.items() if policy.elastic]


def job(number, speedup=(1, 2, 3, 4), least=1, remaining=1000.0, **fields):
    curve = np.array([0, *speedup], float)
    fields = {"asked": least, **fields}
    return TrainingJob(id=number, least=least, most=len(speedup), speedup=curve, remaining=remaining, **fields)


@st.composite
def pools(draw, plain=False):
    """Curves have dips, level parts and zeros, and their few values make ties common."""
    jobs = []
    for number in range(draw(st.integers(1, 5))):
        speedup = [step / 4 for step in draw(st.lists(st.integers(0, 20), min_size=1, max_size=5))]
        least = draw(st.integers(1, len(speedup)))
        size = draw(st.sampled_from([0, *range(least, len(speedup) + 1)]))
        fields = {
            "asked": draw(st.integers(least, len(speedup))),
            "cost": draw(st.sampled_from([1, 1, 2, 3])),
            "size": size,
            "floor": 0 if plain or not size else draw(st.sampled_from([0, least])),
            "priority": 0 if plain else draw(st.integers(0, 1)),
            "first_start": draw(st.integers(0, 3)) if size else None,
            "low_queue": draw(st.booleans()),
        }
        jobs.append(job(number, speedup, least, draw(st.sampled_from([0.001, 50.0, 900.0, 1e7])), **fields))
    return jobs, draw(st.integers(0, 24))


@pytest.mark.parametrize("name", POLICIES)
@settings(max_examples=60, deadline=None)
@given(pool=pools(), resize_cost=st.sampled_from([0.0, 30.0]))
def test_every_policy_keeps_the_rules(name, pool, resize_cost):
    (jobs, units), policy, terms = pool, POLICIES[name], Terms(resize_cost=resize_cost)
    sizes = policy.divide(jobs, units, terms)
    used = sum(size * each.cost for each, size in zip(jobs, sizes, strict=True))
    assert used <= max(units, sum(each.floor * each.cost for each in jobs))
    for each, size in zip(jobs, sizes, strict=True):
        assert size == each.floor or each.least <= size <= each.most
        if not policy.elastic:
            assert size in (each.floor, each.asked)
        elif size > max(each.least, each.asked * policy.uses_queues) and size != each.size:
            assert each.speedup[size] > each.speedup[size - 1]
    assert policy.divide(jobs[::-1], units, terms) == sizes[::-1]
    high = [each for each in jobs if each.priority]
    left = units - sum(each.floor * each.cost for each in jobs if not each.priority)
    assert policy.divide(high, left, terms) == [sizes[each.id] for each in high]


@settings(max_examples=300, deadline=None)
@given(pool=pools(plain=True))
def test_ffdl_matches_brute_force_with_ties_to_the_earlier_job(pool):
    (jobs, units), menus = pool, []
    spare = units
    for each in jobs:
        fits = each.least * each.cost <= spare
        spare -= fits * each.least * each.cost
        speeds = each.speedup[each.least :]
        gainful = [each.least + n for n in range(len(speeds)) if all(speeds[n] > speeds[:n])]
        menus.append(gainful if fits else [0])
    feasible = [sizes for sizes in product(*menus) if np.dot(sizes, [each.cost for each in jobs]) <= units]
    best = max(feasible, key=lambda sizes: (sum(each.speedup[sizes[each.id]] for each in jobs), sizes))
    assert POLICIES["ffdl"].divide(jobs, units, FREE) == list(best)


@pytest.mark.parametrize("name", ELASTIC)
def test_a_large_pool_of_equal_jobs_is_used_in_full(name):
    jobs = [job(number, range(1, 65)) for number in range(300)]
    assert sum(POLICIES[name].divide(jobs, 2048, FREE)) == 2048


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("fifo", [3, 0, 2]),
        ("srjf", [0, 3, 2]),
        ("elastic-fifo", [2, 2, 1]),
        ("elastic-srjf", [1, 2, 2]),
        ("tiresias", [0, 3, 2]),
        ("elastic-tiresias", [0, 3, 2]),
        ("ffdl", [3, 1, 1]),
        ("afs-l", [2, 1, 2]),
    ],
)
def test_each_named_policy_by_hand(name, sizes):
    jobs = [
        job(0, (1, 2, 3), asked=3, remaining=900.0, low_queue=True, first_start=0),
        job(1, (1, 1.2, 1.3), asked=3, remaining=500.0),
        job(2, (1, 1.6, 1.9), asked=2, remaining=100.0),
    ]
    assert POLICIES[name].divide(jobs, 5, FREE) == sizes


@pytest.mark.parametrize(("waiting", "kept"), [(10, 4), (11, 1)])
def test_elastic_tiresias_shrinks_the_low_queue_for_a_crowd(waiting, kept):
    jobs = [
        job(number, (1, 1.1, 1.2, 1.3), asked=4, low_queue=True, first_start=number) for number in range(waiting + 1)
    ]
    assert POLICIES["elastic-tiresias"].divide(jobs, 4, FREE)[0] == kept


@pytest.mark.parametrize(("name", "size"), [("elastic-fifo", 2), ("afs-l", 2), ("ffdl", 4), ("soonest", 4)])
def test_only_the_knapsacks_see_past_a_dip(name, size):
    assert POLICIES[name].divide([job(0, (1, 2, 1.5, 3, 3))], 8, FREE) == [size]


@pytest.mark.parametrize(("remaining", "size"), [(100.0, 2), (10_000.0, 4)])
def test_soonest_grows_a_job_only_if_that_pays(remaining, size):
    jobs = [job(0, size=2, first_start=0, remaining=remaining)]
    assert POLICIES["soonest"].divide(jobs, 4, Terms(resize_cost=30)) == [size]

"""The gang search beyond the sizes that brute force can check, under each view, and at its bounds."""

import random
from collections import Counter

import pytest

from paceline.events import decisions as d
from paceline.events.inputs import NodesUp
from paceline.events.manifests import parse_node
from paceline.processors.core.fit import gang_search, packing
from tests.support.bench import Bench

TIGHT = [
    {"name": "large", "instances": 2, "resources": {"cpu": 4}},
    {"name": "small", "instances": 4, "resources": {"cpu": 3}},
]


def hosts(count, prefix="n", labels=None, **resources):
    return [{"name": f"{prefix}{each}", "resources": resources, "labels": labels or {}} for each in range(count)]


def groups(*sizes):
    return [{"name": f"g{n}", "instances": count, "resources": each} for n, (count, each) in enumerate(sizes)]


@pytest.fixture
def steps(monkeypatch):
    spent, real = [], packing.Budget.spend

    def spend(budget, patterns):
        before = budget.steps
        real(budget, patterns)
        spent.append(before - budget.steps)

    monkeypatch.setattr(packing.Budget, "spend", spend)
    return spent


@pytest.mark.parametrize("seed", range(10))
def test_a_gang_fills_twenty_unlike_nodes_exactly(seed):
    rng = random.Random(seed)
    sizes = [(rng.randint(2, 16), rng.randint(1, 16)) for _ in range(4)]
    hands = [rng.choices(sizes, k=rng.randint(2, 5)) for _ in range(20)]

    def resources(hand):
        return {"cpu": sum(cpu for cpu, _ in hand), "memory": f"{sum(memory for _, memory in hand)}Gi"}

    bench = Bench([{"name": f"n{number}", "resources": resources(hand)} for number, hand in enumerate(hands)])
    counts = Counter(size for hand in hands for size in hand)
    bench.submit(name="gang", gang=True, groups=groups(*((count, resources([size])) for size, count in counts.items())))
    assert len(bench.runs("gang")) == counts.total()


def test_groups_that_need_the_same_are_searched_as_one():
    bench = Bench(hosts(30, cpu=10))
    bench.submit(name="gang", gang=True, groups=groups(*[(1, {"cpu": 4})] * 30, *[(1, {"cpu": 3})] * 60))
    assert len(bench.runs("gang")) == 90


def test_nodes_that_the_rest_cannot_use_take_no_steps(steps):
    bench = Bench(hosts(5000, "tiny", cpu=1) + hosts(2, cpu=10))
    bench.submit(name="gang", gang=True, groups=[*TIGHT, {"name": "chief", "resources": {"cpu": 1}}])
    assert (len(bench.runs("gang")), sum(steps) < 50) == (7, True)


def test_it_looks_in_more_racks_than_the_greedy_pass():
    decoys = [node for rack in range(40) for node in hosts(3, f"d{rack}-", {"rack": f"d{rack}"}, cpu=6)]
    bench = Bench(decoys + hosts(2, labels={"rack": "r"}, cpu=10) + hosts(1, "unlabelled", cpu=19))
    bench.submit(name="gang", gang=True, groups=TIGHT, within="rack")
    assert Counter(run.node for run in bench.runs("gang")) == {"n0": 3, "n1": 3}


def test_it_keeps_to_max_per_rack():
    bench = Bench(hosts(3, "a", {"rack": "a"}, cpu=10) + hosts(1, "b", {"rack": "b"}, cpu=10), placement="best-fit")
    bench.submit(name="gang", gang=True, groups=groups((2, {"cpu": 6}), (4, {"cpu": 2})), max_per={"rack": 3})
    assert Counter(run.node[0] for run in bench.runs("gang")) == {"a": 3, "b": 3}


def test_it_keeps_away_from_what_the_gang_shuns():
    bench = Bench(hosts(3, cpu=10))
    bench.submit(name="db", require={"node": "n0"})
    bench.submit(name="gang", gang=True, groups=TIGHT, anti_affinity=["db"])
    assert Counter(run.node for run in bench.runs("gang")) == {"n1": 3, "n2": 3}


def test_backfill_reserves_the_earliest_tight_placement():
    bench = Bench(hosts(3, cpu=10))
    for node, limit in enumerate((100, 200, 900)):
        bench.submit(name=f"busy-{node}", resources={"cpu": 10}, time_limit=limit)
    bench.submit(name="gang", gang=True, groups=TIGHT)
    (kept,) = bench.of(d.RoomKept)
    assert (kept.start, Counter(kept.nodes)) == (bench.now + 200 * 10**6, {"n0": 3, "n1": 3})


def test_a_restarting_gang_is_nominated_and_gets_its_tight_devices_back():
    bench = Bench(hosts(1, gpu=2))
    bench.submit(name="gang", gang=True, retries=1, groups=groups((2, {"gpu": 0.4}), (4, {"gpu": 0.3})))
    bench.exit("gang", code=1, runs=bench.runs("gang")[:1])
    bench.wait(5)
    assert bench.job("gang").nomination
    bench.confirm_stops("gang")
    assert [run.attempt for run in bench.runs("gang")] == [2] * 6


def test_a_gang_whose_members_compete_for_the_same_nodes_is_refused_without_a_step(steps):
    bench = Bench(hosts(1000, cpu=16, memory="16Gi"))
    sizes = (600, {"cpu": 9, "memory": "1Gi"}), (1850, {"cpu": 5, "memory": "4Gi"}), (600, {"cpu": 1, "memory": "9Gi"})
    bench.submit(name="gang", gang=True, groups=groups(*sizes))
    assert (bench.job("gang").why_waiting.code, steps) == ("no_fit", [])


def test_the_search_ends_at_its_bound_and_is_not_repeated(steps, monkeypatch):
    monkeypatch.setattr(gang_search, "MAX_STEPS", 10)
    monkeypatch.setattr(gang_search, "STEPS_PER_MEMBER", 0)
    bench = Bench(hosts(12, cpu=13))
    bench.submit(name="gang", gang=True, groups=groups((12, {"cpu": 5}), (24, {"cpu": 4})))
    assert (bench.runs("gang"), sum(steps)) == ([], 10)
    bench.round(NodesUp(nodes=[parse_node({"name": "too-small", "resources": {"cpu": 1}})]))
    assert sum(steps) == 10

"""A gang of unlike groups starts at once exactly when an exhaustive search finds a placement for it."""

import math
from collections import Counter

import pytest

from tests.support.brute_force import SEEDS, STRATEGIES, Cluster, Size, Trials, Verdict, before, members, simulate

ARRIVAL = 10


def random_groups(rng, gpus):
    count, sizes = rng.randint(2, 4), {}
    while len(sizes) < count:
        gpu = rng.choice([0, 0, 0.25, 0.5, 0.75, 1, 1, 2]) if gpus else 0
        sizes[Size(rng.randint(1, 7), rng.choice([1, 1, 2, 4, 6]), gpu)] = rng.randint(1, 6 - count)
    return [
        {"name": f"g{index}", "instances": instances, "resources": size.written()}
        for index, (size, instances) in enumerate(sizes.items())
    ]


def just_enough_for(sizes):
    devices = []
    for share in sorted((min(size.gpu, 1) for size in sizes for _ in range(math.ceil(size.gpu))), reverse=True):
        if devices and min(devices) + share <= 1:
            devices[devices.index(min(devices))] += share
        else:
            devices.append(share)
    return Size.total(sizes)._replace(gpu=len(devices))


def tight_fit(rng, gang):
    """Deals the members out, and gives each node just the room, and the gang just the terms, that the deal needs."""
    sizes = members(gang)
    rng.shuffle(sizes)
    hands = [[sizes.pop()] for _ in range(rng.randint(2, min(4, len(sizes))))]
    for size in sizes:
        rng.choice(hands).append(size)
    rooms = [just_enough_for(hand) for hand in hands]
    if rng.random() < 0.4:
        rooms = [room._replace(memory=64) for room in rooms]
    if rng.random() < 0.15:
        rooms[0] = rooms[0]._replace(cpu=rooms[0].cpu - 0.5)
    if rng.random() < 0.3:
        gang["max_per"] = {"node": max(map(len, hands))}
    nodes = [(room, {"rack": "r0", "disk": "ssd"}) for room in rooms]
    if rng.random() < 0.4:
        # A roomy node that the gang's terms rule out, or that it may use only alone.
        gang |= rng.choice([{"within": "rack"}, {"require": {"disk": ["ssd"]}}])
        nodes.append((max(rooms)._replace(memory=64), {"rack": "r1", "disk": "hdd"}))
    return nodes


def random_fit(rng, gang):
    need, count = Size.total(members(gang)), rng.randint(2, 5)
    spread = rng.choice([{"node": 2}, {"node": 3}, {"rack": 4}])
    terms = {"max_per": spread, "within": "rack", "require": {"disk": ["ssd"]}}
    gang |= {key: value for key, value in terms.items() if rng.random() < 0.2}
    return [
        (
            Size(*(math.ceil(amount / count * rng.uniform(0.8, 2)) for amount in need)),
            {"rack": rng.choice(["r0", "r0", "r1"]), "disk": rng.choice(["ssd", "ssd", "ssd", "hdd"])},
        )
        for _ in range(count)
    ]


def generate(rng):
    gpus, partly_filled = rng.random() < 0.5, rng.random() < 0.5
    gang = {"name": "gang", "gang": True, "groups": random_groups(rng, gpus)}
    layout = rng.choice([tight_fit, tight_fit, random_fit])(rng, gang)
    rng.shuffle(layout)
    nodes, timeline = [], []
    for index, (room, labels) in enumerate(layout):
        name = f"n{index}"
        if partly_filled and rng.random() < 0.7:
            used = Size(rng.randint(1, 4), rng.randint(1, 4), rng.choice([0, 0.5, 1]) if gpus else 0)
            room = Size.total([room, used._replace(gpu=math.ceil(used.gpu))])
            resident = {"name": f"on-{name}", "resources": used.written(), "require": {"node": [name]}}
            timeline.append({"at": 0, "submit": resident})
        nodes.append({"name": name, "resources": room.written(), "labels": labels})
    timeline.append({"at": ARRIVAL, "submit": gang})
    return {"settings": {"placement": rng.choice(STRATEGIES)}, "nodes": nodes, "timeline": timeline, "until": ARRIVAL}


def first_fit_succeeds(cluster, sizes, residents):
    """Largest first, by resources alone. A case in which even this fails needs a search."""
    rooms = {node: cluster.room(node, residents) for node in cluster.nodes if cluster.allows("gang", node, residents)}
    for size in sorted(sizes, reverse=True):
        node = next((node for node, room in rooms.items() if room.ways_to_take(size)), None)
        if node is None:
            return False
        rooms[node] = min(rooms[node].ways_to_take(size))
    return True


def is_sound(cluster, runs):
    own = [run for run in runs if run.job == "gang"]
    return (
        Counter(run.instance for run in own) == Counter(range(len(members(cluster.jobs["gang"]))))
        and all(len(run.gpus) == math.ceil(cluster.size(run).gpu) for run in own)
        and all(cluster.allows("gang", run.node, runs) for run in own)
        and cluster.keeps_spread("gang", [run.node for run in own])
        and not any(cluster.room(node, runs).is_overfull() for node in cluster.nodes)
    )


def judge(scenario):
    cluster, report, verdict = Cluster(scenario), simulate(scenario), Verdict(scenario)
    gang, residents = cluster.jobs["gang"], before(report.runs, ARRIVAL)
    sizes, started = members(gang), report.jobs["gang"].started == ARRIVAL
    placeable = cluster.fits("gang", sizes, residents)
    if placeable and not started:
        verdict.faults["starts"] = "the gang waits, though it has a placement"
    if started and not (placeable and is_sound(cluster, report.runs)):
        verdict.faults["sound"] = "the gang starts where it does not fit"
    verdict.note(placeable=placeable, unplaceable=not placeable)
    if placeable and not first_fit_succeeds(cluster, sizes, residents):
        verdict.traits |= {scenario["settings"]["placement"].replace("-", "_"), *gang.keys()}
        verdict.note(hard=True, empty=not residents, partly_filled=residents)
        verdict.note(whole_gpus=any(size.gpu >= 1 for size in sizes), fractions=any(size.gpu % 1 for size in sizes))
    return verdict


TRIALS = Trials(generate, judge, per_seed=40)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_that_has_a_placement_starts_at_once(seed):
    TRIALS.assert_kept(seed, "starts")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_gang_starts_only_whole_and_where_it_fits(seed):
    TRIALS.assert_kept(seed, "sound")


def test_enough_gangs_need_a_search():
    TRIALS.assert_covers(placeable=20, unplaceable=4, hard=4, empty=2, partly_filled=2, whole_gpus=1.5, fractions=1.5)
    TRIALS.assert_covers(tight=1, best_fit=1, spread=1, max_per=1, within=0.15, require=0.5)

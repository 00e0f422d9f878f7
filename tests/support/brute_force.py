"""An exhaustive search for placements on small clusters, and what the tests that use it share.

It reads only a scenario and its report. Amounts are cores, GiB and devices, in steps that floats hold exactly.
"""

import json
import math
import os
from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from random import Random
from typing import NamedTuple

from paceline.simulator.engine import Simulation
from paceline.simulator.scenario import parse_scenario

DEFAULT_SEEDS = 12
SEEDS = range(int(os.environ.get("PACELINE_TEST_SEEDS", DEFAULT_SEEDS)))
STRATEGIES = ("tight", "best-fit", "spread")
MOST_ROUNDS = 5000


class Size(NamedTuple):
    cpu: float = 0
    memory: float = 0
    gpu: float = 0

    @classmethod
    def of(cls, resources):
        memory = float(resources.get("memory", "0Gi").removesuffix("Gi"))
        return cls(resources.get("cpu", 0), memory, resources.get("gpu", 0))

    @classmethod
    def total(cls, sizes):
        return cls(*map(sum, zip(*sizes, strict=True)))

    def written(self):
        return {key: f"{amount:g}Gi" if key == "memory" else amount for key, amount in self._asdict().items() if amount}

    def within(self, caps):
        """A resource that `caps` leaves out has no cap."""
        return all(getattr(self, key) <= getattr(Size.of(caps), key) for key in caps)


class Room(NamedTuple):
    """What is free on a node. `devices` holds the free part of each GPU."""

    cpu: float
    memory: float
    devices: tuple

    def less(self, size, devices):
        left = tuple(free - min(size.gpu, 1) * (number in devices) for number, free in enumerate(self.devices))
        return Room(self.cpu - size.cpu, self.memory - size.memory, left)

    def is_overfull(self):
        return min(self.cpu, self.memory, *self.devices) < 0

    def ways_to_take(self, size):
        rooms = (self.less(size, chosen) for chosen in combinations(range(len(self.devices)), math.ceil(size.gpu)))
        return {room._replace(devices=tuple(sorted(room.devices))) for room in rooms if not room.is_overfull()}


def members(job):
    """The size of each instance, by its number."""
    return [Size.of(part["resources"]) for part in job.get("groups", [job]) for _ in range(part.get("instances", 1))]


class Cluster:
    """The nodes and jobs of a scenario that names each node and submits each job once."""

    def __init__(self, scenario):
        self.nodes = {node["name"]: node for node in scenario["nodes"]}
        self.jobs = {step["submit"]["name"]: step["submit"] for step in scenario["timeline"]}

    def label(self, node, key):
        return node if key == "node" else self.nodes[node].get("labels", {}).get(key)

    def size(self, run):
        return members(self.jobs[run.job])[run.instance]

    def room(self, node, runs):
        whole = Size.of(self.nodes[node]["resources"])
        room = Room(whole.cpu, whole.memory, (1,) * whole.gpu)
        for run in runs:
            if run.node == node:
                room = room.less(self.size(run), run.gpus)
        return room

    def repel(self, one, other):
        return any(a in self.jobs[b].get("anti_affinity", ()) for a, b in ((one, other), (other, one)))

    def allows(self, name, node, runs):
        required = all(self.label(node, key) in values for key, values in self.jobs[name].get("require", {}).items())
        return required and not any(run.node == node and self.repel(name, run.job) for run in runs)

    def keeps_spread(self, name, nodes):
        """Whether instances on these nodes keep the job's `max_per` and `within`."""
        job = self.jobs[name]
        for key, most in job.get("max_per", {}).items():
            if max(Counter(self.label(node, key) for node in nodes).values(), default=0) > most:
                return False
        return "within" not in job or len({self.label(node, job["within"]) for node in nodes}) <= 1

    def fits(self, name, sizes, runs, nodes=None):
        """Whether instances of these sizes fit beside `runs`, trying every node and every device for each."""
        nodes = [node for node in sorted(nodes or self.nodes) if self.allows(name, node, runs)]
        sizes = sorted(sizes, reverse=True)
        own = [run.node for run in runs if run.job == name]

        @cache
        def search(rooms, chosen):
            if not self.keeps_spread(name, [*own, *chosen]):
                return False
            return len(chosen) == len(sizes) or any(
                search((*rooms[:index], left, *rooms[index + 1 :]), tuple(sorted((*chosen, node))))
                for index, node in enumerate(nodes)
                for left in rooms[index].ways_to_take(sizes[len(chosen)])
            )

        return search(tuple(self.room(node, runs) for node in nodes), ())


def simulate(scenario, observe=None):
    def watch(state, _inputs, decisions):
        assert state.cell.seq < MOST_ROUNDS, f"it never settles: {json.dumps(scenario)}"
        if observe:
            observe(decisions)

    report = Simulation(parse_scenario(scenario), watch).run()
    rejected = [job.reason for job in report.jobs.values() if job.state == "rejected"]
    assert not rejected + report.refused, f"{rejected + report.refused}: {json.dumps(scenario)}"
    return report


def before(runs, time):
    """The runs that are alive just before this instant."""
    return [run for run in runs if run.start < time and (run.end is None or run.end >= time)]


def after(runs, time):
    """The runs that are alive once all that happens at this instant is done."""
    return [run for run in runs if run.start <= time and (run.end is None or run.end > time)]


@dataclass
class Verdict:
    """`faults` holds sentences by the rule broken. `traits` says what the case put to the test."""

    scenario: dict
    faults: dict = field(default_factory=dict)
    traits: set = field(default_factory=set)

    def note(self, **traits):
        self.traits.update(trait for trait, present in traits.items() if present)


class Trials:
    """Scenarios from `generate(rng)`, each simulated and judged once however many tests ask."""

    def __init__(self, generate, judge, per_seed):
        self.verdicts = cache(lambda seed: [judge(generate(Random(f"{seed}/{case}"))) for case in range(per_seed)])

    def assert_kept(self, seed, rule):
        """The message ends with the smallest failing scenario, which `paceline simulate -` can run."""
        broken = [(json.dumps(each.scenario), each.faults[rule]) for each in self.verdicts(seed) if rule in each.faults]
        scenario, fault = min(broken, key=lambda each: len(each[0]), default=("", ""))
        assert not len(broken), f"{len(broken)} of {len(self.verdicts(seed))} cases fail. In one, {fault}:\n{scenario}"

    def assert_covers(self, **least_per_seed):
        """Fewer seeds than the default would leave the counts to chance."""
        seeds = range(max(len(SEEDS), DEFAULT_SEEDS))
        counts = Counter(trait for seed in seeds for each in self.verdicts(seed) for trait in each.traits)
        rare = {trait: counts[trait] for trait, least in least_per_seed.items() if counts[trait] < least * len(seeds)}
        assert not rare, f"too few cases of these kinds: {rare}"

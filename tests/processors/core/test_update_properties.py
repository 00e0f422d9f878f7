"""Seeded updates and drains with slow stops, crashes, steering and new leaders, judged by the rule checker."""

from collections import Counter
from functools import cache
from random import Random

import pytest

from paceline.audit.rules import RuleChecker, Violation
from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests import parse_node
from paceline.events.specs import SECOND
from paceline.processors.core.engine import Core
from tests.support.bench import Bench
from tests.support.brute_force import SEEDS

NAMES = ("a", "b", "c")
STEPS = 120
RARE_SEEDS = (754,)  # a pool replaces instances across the edge of its own reservation, the only one that is idle


class CheckedBench(Bench):
    def __init__(self, *arguments, **settings):
        self.findings, self.seen = [], Counter()
        self._checker = RuleChecker(self.findings.append)
        super().__init__(*arguments, **settings)

    def round(self, *events, user=None):
        decisions = super().round(*events, user=user)
        self._checker.check(self.state.cell.seq, self.now, decisions)
        assert not [each for each in self.findings if isinstance(each, Violation)]
        self.seen.update(each.reason.code for each in decisions if isinstance(each, d.RunsStopping))
        self.seen.update(type(each).__name__ for each in decisions)
        self.seen["successor"] += any(job.rollout and job.rollout.successors for job in self.state.jobs.values())
        return decisions

    def report(self, rng, chance):
        """Some stops end and some runs get ready. Runs of a bad version never do."""
        runs = [run for run in self.state.runs.values() if not run.cut_off and rng.random() < chance]
        good = [run.id for run in runs if "BAD" not in self.state.jobs[run.job].specs[run.version].env]
        stopped = [run.id for run in runs if run.stop]
        exits = [[value] * len(stopped) for value in ("stopped", 143, "")]
        return self.round(
            i.RunsExited(runs=stopped, causes=exits[0], exit_codes=exits[1], messages=exits[2]),
            i.RunsChecked(runs=good, ready=[True] * len(good), ports=[{}] * len(good)),
        )


def sometimes(rng, chance, **options):
    return {key: value for key, value in options.items() if rng.random() < chance}


def resources(rng):
    return {"cpu": rng.choice([1, 1, 2, 3])} | sometimes(rng, 0.15, gpu=rng.choice([0.5, 1]))


def first_version(rng, name):
    kind = rng.choice(["service"] * 4 + ["stateful", "daemon"])
    job = {"name": name, "type": kind, "pool": rng.choice(["/x", "/y"]), "resources": resources(rng)}
    job |= {"ready_timeout": 60, "priority": rng.choice([0, 5]), "max_unavailable": rng.choice([1, 1, 2, 4])}
    if kind != "daemon":
        job |= sometimes(rng, 0.25, max_surge=rng.randrange(3), preemptible=True)
        job |= sometimes(rng, 0.1, on_lost="wait", max_per={"node": rng.randint(1, 2)})
        job |= sometimes(rng, 0.1 * (kind == "service"), anti_affinity=[name])
        groups = [{"name": group, "instances": rng.randint(1, 2), "resources": resources(rng)} for group in "pq"]
        job |= {"groups": groups} if rng.random() < 0.15 else {"instances": rng.choice([1, 1, 2, 3, 5])}
    return job


def disturb(rng, bench, nodes, jobs, step):
    name, node = rng.choice(NAMES), rng.choice(nodes)
    match rng.choice(["update"] * 4 + ["steer", "scale", "drain", "drain", "lose", "back", "back", "crash", "batch"]):
        case "update":
            change = {"env": {rng.choice(["GOOD", "GOOD", "BAD"]): str(step)}}
            bench.submit(**jobs[name] | change | sometimes(rng, 0.4, resources={"cpu": rng.choice([1, 2, 4, 64])}))
        case "steer":
            bench.request(i.SteerRollout(job=name, action=rng.choice(["pause", "resume", "restart", "rollback"])))
        case "scale":
            bench.request(i.ScaleJob(job=name, instances=rng.randint(0, 5)))
        case "drain":
            bench.request(i.DrainNode(node=node["name"], notice=rng.choice([20, 300]) * SECOND))
        case "lose":
            bench.round(i.NodesSilent(nodes=[node["name"]]))
        case "back":
            bench.round(i.NodesUp(nodes=[parse_node(node)]), i.UndrainNode(node=node["name"]))
        case "crash" if runs := [run for job in bench.state.by_name[name].values() for run in job.runs.values()]:
            bench.exit(name, code=1, runs=[run for run in [rng.choice(runs)] if not run.cut_off])
        case "batch":
            terms = {"pool": rng.choice(["/x", "/y"]), "resources": resources(rng), "preemptible": rng.random() < 0.8}
            bench.submit(name=f"batch-{step}", instances=rng.randint(1, 8), **terms)


def take_over(bench):
    """The new leader must reserve what the old one did."""
    old, bench.core = bench.core.cache, Core(bench.state)
    if not old.memory.pinned_waiting:
        for name, row in old.cluster.index.items():
            new = bench.core.cache.cluster
            assert (old.cluster.tables.nominated[row] == new.tables.nominated[new.index[name]]).all(), name


def settle(rng, bench):
    for _ in range(60):
        bench.now += 20 * SECOND
        bench.report(rng, 1)


@cache
def run(seed):
    rng = Random(seed)
    sizes = [{"cpu": rng.choice([4, 6, 8]), "gpu": rng.choice([0, 2])} for _ in range(rng.randint(2, 4))]
    nodes = [{"name": f"n{index}", "resources": size} for index, size in enumerate(sizes)]
    bench = CheckedBench(nodes, placement=rng.choice(["tight", "best-fit", "spread"]))
    for pool in ("/x", "/y"):
        bench.pool(name=pool, **sometimes(rng, 0.3, reservation={"cpu": 4}, limit={"cpu": rng.randint(8, 12)}))
    jobs = {name: first_version(rng, name) for name in NAMES}
    if seed % 2:
        jobs["a"]["readiness_probe"] = {"tcp_socket": {"port": 8080}}
    for name in NAMES:
        if bench.submit(**jobs[name]).state == "rejected":
            bench.submit(**jobs[name] | {"pool": "/default"})
            jobs[name]["pool"] = "/default"
    for step in range(STEPS):
        bench.now += rng.choice([1, 1, 10]) * SECOND
        if rng.random() < 0.3:
            disturb(rng, bench, nodes, jobs, step)
        else:
            bench.report(rng, 0.6)
        if rng.random() < 0.05:
            take_over(bench)
    for node in nodes:
        bench.round(i.NodesUp(nodes=[parse_node(node)]), i.UndrainNode(node=node["name"]))
    for name in NAMES:
        bench.request(i.SteerRollout(job=name, action="resume"))
    settle(rng, bench)
    return bench


@pytest.mark.parametrize("seed", sorted({*range(4 * len(SEEDS)), *RARE_SEEDS}))
def test_updates_and_drains_keep_the_rules_and_come_to_rest(seed):
    bench = run(seed)
    assert not [each for each in bench.state.runs.values() if each.stop]
    for job in map(bench.job, NAMES):
        if "BAD" not in job.spec.env:
            assert not job.rollout.successors, job.name
    bench.core = Core(bench.state)
    missed = [each for each in bench.wait(1) if isinstance(each, d.RunsStopping) and each.outcome == "stopped"]
    assert not missed, "a new leader finds work that the old one had left undone"


def test_the_seeds_reach_every_kind_of_replacement():
    seen = sum((run(seed).seen for seed in range(4 * len(SEEDS))), Counter())
    wanted = ("update", "drain", "superseded", "priority", "reservation", "successor", "RolloutStalled")
    assert [each for each in wanted if not seen[each]] == []

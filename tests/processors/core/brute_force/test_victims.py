"""Preemption evicts nobody whom it could spare, and starts every job for which it may make room."""

from collections import defaultdict

import pytest

from paceline.events import decisions as d
from tests.support.brute_force import (
    SEEDS,
    STRATEGIES,
    Cluster,
    Size,
    Trials,
    Verdict,
    after,
    before,
    members,
    simulate,
)

ARRIVAL, PREEMPT_AFTER = 100, 30
# Victims have time to preempt in their turn, but nobody has waited long enough for a hold.
UNTIL = ARRIVAL + 4 * PREEMPT_AFTER


def random_size(rng, gpus, cores):
    gpu = rng.choice([0, 0.25, 0.5, 0.5, 1, 1, 2]) if gpus else 0
    return Size(rng.choice(cores), rng.choice([1, 1, 2, 4, 8]), gpu).written()


def random_pools(rng, capacity):
    """The preemptor is in /own. /guest reserves nothing, so all that it uses is borrowed."""
    own, guest = {"name": "/own"}, {"name": "/guest"}
    match rng.choice(["priority", "entitlement", "reservation", "reservation", "gpus"]):
        case "priority":
            return [own | ({"limit": {"cpu": max(12, capacity.cpu - 4)}} if rng.random() < 0.5 else {})]
        case "entitlement":
            return [own | {"share": rng.choice([1, 3, 9])}, guest]
        case "gpus" if capacity.gpu:
            return [own | {"reservation": {"gpu": capacity.gpu}}, guest]
    part = rng.choice([0.5, 0.75, 1, 1])
    own["reservation"] = Size(*(int(amount * part) for amount in capacity)).written()
    if rng.random() < 0.25:
        own["limit"] = {"cpu": max(12, own["reservation"]["cpu"])}
    return [own, guest]


def random_resident(rng, name, pools, gpus):
    """It starts at once or never, so that only the preemptor waits."""
    job = {"name": name, "pool": rng.choice(pools)["name"], "priority": rng.choice([0, 0, 0, 1, 2, 5, 7])}
    job |= {"resources": random_size(rng, gpus, [1, 1, 2, 2, 3, 4, 6]), "queue_timeout": 0}
    job |= {"gang": True, "instances": 2} if rng.random() < 0.15 else {}
    return job | ({"preemptible": False} if rng.random() < 0.05 else {})


def random_preemptor(rng, gpus, residents):
    job = {"name": "urgent", "pool": "/own", "priority": 5}
    match rng.choice(["single", "several", "like", "unlike"]):
        case "single":
            job["resources"] = random_size(rng, gpus, [2, 4, 5, 6, 8])
        case "unlike":
            job["gang"], job["groups"] = (
                True,
                [
                    {"name": name, "instances": rng.randint(1, 2), "resources": random_size(rng, gpus, cores)}
                    for name, cores in (("small", [1, 2]), ("large", [3, 4]))
                ],
            )
        case shape:
            job |= {"gang": shape == "like", "instances": rng.randint(2, 3)}
            job["resources"] = random_size(rng, gpus, [1, 2, 3, 4])
    if rng.random() < 0.25:
        job["anti_affinity"] = [resident["name"] for resident in rng.sample(residents[:4], 2)]
    return job | ({"max_per": {"node": 2}} if rng.random() < 0.1 else {})


def generate(rng):
    gpus = rng.random() < 0.5
    sizes = [
        Size(rng.choice([8, 8, 12]), rng.choice([16, 32]), rng.choice([2, 4]) if gpus else 0)
        for _ in range(rng.randint(1, 3))
    ]
    pools = random_pools(rng, Size.total(sizes))
    residents = [random_resident(rng, f"r{index}", pools, gpus) for index in range(5 * len(sizes) + 1)]
    timeline = [{"at": at, "submit": job} for at, job in enumerate(residents)]
    return {
        "settings": {"placement": rng.choice(STRATEGIES)},
        "nodes": [{"name": f"n{index}", "resources": size.written()} for index, size in enumerate(sizes)],
        "pools": pools,
        "timeline": [*timeline, {"at": ARRIVAL, "submit": random_preemptor(rng, gpus, residents)}],
        "until": UNTIL,
    }


class PooledCluster(Cluster):
    def __init__(self, scenario):
        super().__init__(scenario)
        self.pools = {pool["name"]: pool for pool in scenario["pools"]}

    def pool(self, name):
        return self.pools[self.jobs[name]["pool"]]

    def use(self, name, sizes, runs):
        """What the job's pool would use with instances of these sizes beside `runs`."""
        return Size.total([*sizes, *(self.size(run) for run in runs if self.pool(run.job) is self.pool(name))])

    def may_start(self, name, sizes, runs, nodes=None):
        return self.use(name, sizes, runs).within(self.pool(name).get("limit", {})) and self.fits(
            name, sizes, runs, nodes
        )

    def is_within_reservation(self, name, sizes, runs):
        reservation = self.pool(name).get("reservation", {})
        asks_for_it = any(getattr(size, key) for size in sizes for key in reservation)
        return asks_for_it and self.use(name, sizes, runs).within(reservation)


def needless_victim(cluster, name, started, victims, survivors):
    """A victim beside which all that the preemptor started would still fit, on the nodes that it took."""
    sizes, nodes = [cluster.size(run) for run in started], {run.node for run in started}
    units = defaultdict(list)
    for run in victims:
        units[run.job, None if cluster.jobs[run.job].get("gang") else run.instance].append(run)
    for (victim, _), spared in units.items():
        if cluster.may_start(name, sizes, [*survivors, *spared], nodes):
            return victim
    return None


def judge_victims(cluster, runs, evictions, verdict):
    by_instant = defaultdict(list)
    for number, reason in evictions.items():
        by_instant[runs[number - 1].end].append(reason)
    for time, reasons in by_instant.items():
        name, *others = {reason.claimant.partition("@")[0] for reason in reasons}
        if others:
            continue
        # Stops take no time, so the preemptor starts at the instant at which its victims end.
        started = [run for run in runs if run.job == name and run.start == time]
        victims = [run for run in before(runs, time) if run.end == time]
        survivors = [run for run in before(runs, time) if run.end != time]
        if not started:
            verdict.faults["needless"] = f"runs are evicted at {time} for {name}, which does not start"
        elif victim := needless_victim(cluster, name, started, victims, survivors):
            verdict.faults["needless"] = f"{victim} is evicted at {time} for {name}, which fits beside it"
        if len({run.job for run in victims}) > 1:
            job, sizes = cluster.jobs[name], [cluster.size(run) for run in started]
            verdict.traits |= {"many_victims", *(f"by_{reason.code}" for reason in reasons)}
            verdict.note(single=len(sizes) == 1, several=len(sizes) > 1 and not job.get("gang"))
            verdict.note(like_gang=job.get("gang") and "groups" not in job, unlike_gang="groups" in job)
            verdict.note(whole_gpus=any(size.gpu >= 1 for size in sizes), fractions=any(size.gpu % 1 for size in sizes))
            verdict.note(gang_victim=any(cluster.jobs[run.job].get("gang") for run in victims))
            verdict.note(limit="limit" in cluster.pool(name), anti_affinity="anti_affinity" in job)


def judge_start(cluster, runs, verdict):
    """Evicting more never hurts the fit, so it is enough to try all lower priorities, all borrowers, and both."""
    job, residents = cluster.jobs["urgent"], before(runs, ARRIVAL)
    sizes = members(job) if job.get("gang") else members(job)[:1]

    def is_lower(run):
        return cluster.jobs[run.job]["pool"] == "/own" and cluster.jobs[run.job]["priority"] < job["priority"]

    def is_borrower(run):
        # Against anti-affinity, a reservation counts only if the borrower holds what is reserved.
        return cluster.jobs[run.job]["pool"] == "/guest" and not cluster.repel("urgent", run.job)

    def starts_without(*kinds):
        staying = [
            run
            for run in residents
            if not (cluster.jobs[run.job].get("preemptible", True) and any(kind(run) for kind in kinds))
        ]
        has_right = is_borrower not in kinds or cluster.is_within_reservation("urgent", sizes, staying)
        return has_right and cluster.may_start("urgent", sizes, staying)

    if starts_without():
        return
    by_priority, by_reclaim = starts_without(is_lower), starts_without(is_borrower)
    if not (by_priority or by_reclaim or starts_without(is_lower, is_borrower)):
        return
    verdict.note(needs_priority=by_priority and not by_reclaim, needs_reclaim=by_reclaim and not by_priority)
    verdict.note(needs_both=not by_priority and not by_reclaim)
    verdict.note(needs_gpu_reservation=not by_priority and cluster.pools["/own"]["reservation"].keys() == {"gpu"})
    verdict.note(repelled=not any(cluster.allows("urgent", node, residents) for node in cluster.nodes))
    if not any(run.job == "urgent" for run in after(runs, ARRIVAL + PREEMPT_AFTER + 1)):
        means = "priority" if by_priority else "reclaim" if by_reclaim else "priority and reclaim together"
        verdict.faults["starts"] = f"urgent waits, though {means} would make room"


def judge(scenario):
    evictions = {}

    def observe(decisions):
        for each in decisions:
            if isinstance(each, d.RunsStopping) and each.outcome == "preempted" and each.reason.claimant:
                evictions.update(dict.fromkeys(each.runs, each.reason))

    cluster, verdict = PooledCluster(scenario), Verdict(scenario)
    runs = simulate(scenario, observe).runs
    judge_victims(cluster, runs, evictions, verdict)
    judge_start(cluster, runs, verdict)
    return verdict


TRIALS = Trials(generate, judge, per_seed=30)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_victim_could_have_been_spared(seed):
    TRIALS.assert_kept(seed, "needless")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_starts_if_lower_priorities_and_borrowers_can_make_room(seed):
    TRIALS.assert_kept(seed, "starts")


def test_enough_preemptions_have_several_victims():
    TRIALS.assert_covers(many_victims=6, by_priority=3, by_reservation=2, by_entitlement=0.25, gang_victim=1)
    TRIALS.assert_covers(single=1, several=1, like_gang=1, unlike_gang=1)
    TRIALS.assert_covers(whole_gpus=1, fractions=1, limit=1, anti_affinity=0.5)


def test_enough_jobs_can_start_only_by_preemption():
    TRIALS.assert_covers(needs_priority=3, needs_reclaim=1, needs_both=0.75, needs_gpu_reservation=0.25, repelled=0.5)

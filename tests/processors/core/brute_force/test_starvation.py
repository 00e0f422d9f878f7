"""Later work cannot starve an earlier batch job or gang, and priority holds between training and batch work."""

import pytest

from tests.support.brute_force import SEEDS, STRATEGIES, Trials, Verdict, after, before, simulate
from tests.support.workloads import POLICIES

ARRIVAL, PREEMPT_AFTER, HOLD_AFTER = 10, 30, 300
RIGID_POLICIES = ("fifo", "srjf", "tiresias")
ONE_GPU = {"cpu": 1, "gpu": 1}


def cluster(rng, policy, count, gpus):
    return {
        "settings": {"placement": rng.choice(STRATEGIES)},
        "nodes": [{"name": "box", "count": count, "resources": {"cpu": 16, "gpu": gpus}}],
        "pools": [{"name": "/default", "policy": policy}, {"name": "/other", "policy": policy}],
    }


def small_training_job(rng):
    """It takes at least 100 s, even at its largest."""
    most = rng.randint(1, 3)
    work = most * rng.randint(100, 130)
    job = {"type": "training", "min_instances": 1, "max_instances": most, "resources": ONE_GPU}
    return job | {"simulate": {"work": work}} | ({"training": {"work": work}} if rng.random() < 0.5 else {})


def small_batch_job(rng):
    duration = rng.randint(100, 300)
    job = {"resources": ONE_GPU, "simulate": {"duration": duration}}
    return job | ({"time_limit": duration + rng.choice([1, 50])} if rng.random() < 0.5 else {})


def longest_run(job):
    return job.get("time_limit") or job["simulate"].get("work") or job["simulate"]["duration"]


def large_job(rng, count, gpus):
    whole_node = {"instances": count, "resources": {"gpu": gpus}}
    unlike = [{"name": "lead", "resources": {"cpu": 2}}, {"name": "worker"} | whole_node]
    shape = rng.choice(
        [
            {"resources": {"gpu": gpus}},
            {"gang": True} | whole_node,
            {"gang": True, "instances": count * gpus, "resources": ONE_GPU},
            {"gang": True, "groups": unlike},
        ]
    )
    return {"name": "large", "priority": 1, "simulate": {"duration": 50}} | shape


def generate_stream(rng):
    """Small jobs arrive faster than they end, until the time by which the large job must have started."""
    count, gpus = rng.randint(1, 2), rng.choice([2, 4])
    kinds = rng.choice([[small_training_job]] * 2 + [[small_batch_job], [small_training_job, small_batch_job]])
    terms = {"priority": rng.choice([0, 1, 1]), "preemptible": rng.random() < 0.6}
    terms["pool"] = rng.choice(["/default"] * 3 + ["/other"])
    ahead = [rng.choice(kinds)(rng) | terms for _ in range(rng.randint(1, 3))]
    later = [rng.choice(kinds)(rng) | terms for _ in range(5)]
    # At worst the work ahead runs one job at a time on one GPU, and the large job then waits for its hold. Later jobs
    # that have started by then run side by side; they get twice their time, since a policy may pause them.
    bound = ARRIVAL + sum(map(longest_run, ahead)) + HOLD_AFTER + 2 * max(map(longest_run, later)) + PREEMPT_AFTER
    timeline = [{"at": 0, "submit": job | {"name": f"ahead{index}"}} for index, job in enumerate(ahead)]
    timeline.append({"at": ARRIVAL, "submit": large_job(rng, count, gpus)})
    for at in range(ARRIVAL + 1, bound, rng.randint(45, 90)):
        timeline.append({"at": at, "submit": rng.choice(later) | {"name": f"later{at}"}})
    return cluster(rng, rng.choice(POLICIES), count, gpus) | {"timeline": timeline, "until": bound}


def judge_stream(scenario):
    report, verdict = simulate(scenario), Verdict(scenario)
    jobs = {step["submit"]["name"]: step["submit"] for step in scenario["timeline"]}
    started, later = report.jobs["large"].started, [job for name, job in jobs.items() if name.startswith("later")]
    if started is None:
        verdict.faults["starts"] = f"the large job still waits at {scenario['until']}"
    if started != ARRIVAL:
        training = any(job.get("type") == "training" for job in later)
        verdict.note(
            training=training, batch=not training, gang="gang" in jobs["large"], single="gang" not in jobs["large"]
        )
        verdict.note(equal_priority=later[0]["priority"], lower_priority=not later[0]["priority"])
        verdict.note(other_pool=later[0]["pool"] == "/other", **{scenario["pools"][0]["policy"]: training})
    return verdict


def generate_rivals(rng):
    """An endless training job and a long queue of tasks, all of one GPU. The higher priority may come second."""
    count, gpus, policy = rng.randint(1, 2), rng.choice([2, 4]), rng.choice(POLICIES)
    total = count * gpus
    most = rng.randint(2, total)
    model = {"name": "model", "type": "training", "resources": ONE_GPU, "training": {"work": 10**7}}
    model |= {"min_instances": rng.choice([1, 1, 2]), "max_instances": most}
    model |= {"instances": most} if policy in RIGID_POLICIES else {}
    sweep = {"name": "sweep", "instances": 500, "resources": ONE_GPU, "simulate": {"duration": rng.randint(60, 120)}}
    high, low = rng.sample([model, sweep], 2)
    high["priority"] = 5
    if high is sweep:
        sweep["parallelism"] = rng.randint(1, total)
    else:
        sweep["preemptible"] = rng.random() < 0.5
    # GPUs come free one by one from under these, so that the two also compete for growth.
    residents = [
        {"name": f"resident{index}", "resources": ONE_GPU, "preemptible": False}
        | {"simulate": {"duration": rng.randint(20, 120)}}
        for index in range(rng.randrange(total))
    ]
    first, second = rng.choice([(low, high), (low, high), (high, low)])
    timeline = [{"at": 0, "submit": job} for job in residents]
    timeline += [{"at": 1, "submit": first}, {"at": ARRIVAL, "submit": second}]
    return cluster(rng, policy, count, gpus) | {"timeline": timeline, "until": 900}


def judge_rivals(scenario):
    runs, verdict = simulate(scenario).runs, Verdict(scenario)
    low, high = sorted((step["submit"] for step in scenario["timeline"][-2:]), key=lambda job: job.get("priority", 0))
    high_runs, low_runs = ([run for run in runs if run.job == job["name"]] for job in (high, low))
    wanted = high.get("parallelism") or high["max_instances"]
    # By then it has preempted or had a hold, and all that was running has ended.
    settled = ARRIVAL + PREEMPT_AFTER + HOLD_AFTER + 120
    # A job that can use a single GPU has first call on each one that comes free.
    takes_any_gpu = high["name"] == "sweep" or high.get("instances", high["min_instances"]) == 1
    for time in sorted({settled, *(run.start for run in runs), *(run.end for run in runs if run.end)}):
        size = len(after(high_runs, time))
        low_gains = len(after(low_runs, time)) > sum(run.end != time for run in before(low_runs, time))
        if low["name"] == "model":  # whose instances may move, which is no gain
            low_gains = len(after(low_runs, time)) > len(before(low_runs, time))
        if size < wanted and (time >= settled or (time >= ARRIVAL and takes_any_gpu and low_gains)):
            verdict.faults.setdefault("priority", f"{high['name']} has {size} of {wanted} GPUs at {time}")
    total = scenario["nodes"][0]["count"] * scenario["nodes"][0]["resources"]["gpu"]
    if low["name"] == "sweep" and len(after(runs, scenario["until"])) < total:
        verdict.faults["priority"] = "GPUs that the training job cannot use stay idle"
    if len(after(high_runs, ARRIVAL)) < wanted:
        verdict.note(training_first=high["name"] == "model", batch_first=high["name"] == "sweep")
        verdict.note(growth=high["name"] == "model" and high.get("instances", high["min_instances"]) < wanted)
    return verdict


STREAMS = Trials(generate_stream, judge_stream, per_seed=8)
RIVALS = Trials(generate_rivals, judge_rivals, per_seed=8)


@pytest.mark.parametrize("seed", SEEDS)
def test_an_earlier_job_starts_behind_an_endless_stream(seed):
    STREAMS.assert_kept(seed, "starts")


@pytest.mark.parametrize("seed", SEEDS)
def test_priority_holds_between_training_and_batch_work(seed):
    RIVALS.assert_kept(seed, "priority")


def test_enough_jobs_have_to_wait_behind_a_stream():
    STREAMS.assert_covers(training=3, batch=0.75, gang=3, single=0.5, equal_priority=2, lower_priority=1)
    STREAMS.assert_covers(other_pool=0.5, **dict.fromkeys(POLICIES, 0.1))


def test_enough_higher_priorities_have_to_compete():
    RIVALS.assert_covers(training_first=1.5, batch_first=1, growth=0.75)

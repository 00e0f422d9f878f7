"""Updates and drains keep a long-running job within its budget, whatever else happens to the cluster."""

import pytest

from tests.support.brute_force import SEEDS, STRATEGIES, Trials, Verdict, after, before, simulate

UPDATE, PREEMPT_AFTER, READY_TIMEOUT, UNTIL = 200, 30, 120, 2000
VERSIONS = ("healthy", "unhealthy", "larger", "unplaceable", "constrained")


def first_version(rng, kind, instances):
    job = {"name": "app", "type": kind, "priority": 5, "resources": {"cpu": rng.choice([1, 2])}}
    job |= {"max_unavailable": rng.choice([1, 1, 2, 3]), "ready_timeout": READY_TIMEOUT}
    return (
        job
        | {"simulate": {"ready_after": rng.choice([5, 20])}}
        | ({} if kind == "daemon" else {"instances": instances})
    )


def second_version(rng, job, change):
    """`env` names the change, for the judge and for whoever reads a failure."""
    job = job | {"env": {"CHANGE": change}}
    # A daemon's `require` says where it belongs, so a narrower one rightly stops instances.
    nowhere = [] if job["type"] == "daemon" else [{"require": {"disk": ["tape"]}}]
    match change:
        case "unhealthy":
            return job | {"simulate": {"healthy": False}}
        case "larger":
            return job | {"resources": {"cpu": job["resources"]["cpu"] + rng.randint(1, 2)}}
        case "unplaceable":
            return job | rng.choice([{"resources": {"cpu": 64}}, {"resources": {"cpu": 1, "gpu": 1}}, *nowhere])
        case "constrained" if job["type"] == "daemon":
            return job | {"resources": job["resources"] | {"memory": "12Gi"}}
        case "constrained":
            return job | rng.choice(
                [{"require": {"disk": ["ssd"]}}, {"max_per": {"node": 1}}, {"avoid": {"node": ["n0"]}}]
            )
    return job


def queue(rng, **terms):
    job = {"name": "queue", "instances": 60, "resources": {"cpu": rng.choice([1, 2])}} | terms
    return job | ({"simulate": {"duration": 700}} if rng.random() < 0.3 else {})


def removal(rng, at, node, notices):
    notice = rng.choice(notices)
    drain, reclaim = {"node": node, "deadline": notice}, {"node": node, "notice": notice}
    return {"at": at} | rng.choice([{"drain_node": drain}, {"reclaim_node": reclaim}])


def generate(rng):
    nodes = [
        {
            "name": f"n{index}",
            "resources": {"cpu": rng.choice([2, 4, 4, 6]), "memory": rng.choice(["8Gi", "16Gi"])},
            "labels": {"disk": rng.choice(["ssd", "hdd"])},
        }
        for index in range(rng.randint(2, 5))
    ]
    job = first_version(rng, rng.choice(["service", "service", "stateful", "daemon"]), rng.randint(1, 8))
    timeline = [{"at": 0, "submit": job}]
    if rng.random() < 0.6:
        timeline.append({"at": 50, "submit": queue(rng, priority=rng.choice([0, 5]), preemptible=rng.random() < 0.5)})
    one, other = (node["name"] for node in rng.sample(nodes, 2))
    if rng.random() < 0.3:
        timeline.append({"at": rng.choice([100, 100, UPDATE + 3, UPDATE + 27]), "fail_node": one})
    if drains := rng.random() < 0.35:
        timeline.append(removal(rng, UPDATE + rng.choice([-7, 0, 12]), other, [15, 120, 600]))
    if not drains or rng.random() < 0.7:
        timeline.append({"at": UPDATE, "submit": second_version(rng, job, rng.choice(VERSIONS))})
    timeline.sort(key=lambda step: step["at"])
    return {"settings": {"placement": rng.choice(STRATEGIES)}, "nodes": nodes, "timeline": timeline, "until": UNTIL}


def generate_with_room(rng):
    """A small service, and a spare node that is empty or holds only what the service may preempt."""
    job = first_version(rng, "service", rng.choice([1, 1, 2, 3]))
    old = [{"name": f"n{index}", "resources": {"cpu": 6}} for index in range(rng.randint(1, 2))]
    timeline = [{"at": 0, "submit": job}, {"at": 40, "add_node": {"name": "spare", "resources": {"cpu": 16}}}]
    if rng.random() < 0.5:
        change = rng.choice(["healthy", "unhealthy", "larger"])
        timeline.append({"at": UPDATE, "submit": second_version(rng, job, change)})
    else:
        timeline += [{"at": 50, "submit": queue(rng)}] if rng.random() < 0.5 else []
        timeline += [removal(rng, UPDATE, node["name"], [240, 600]) for node in old]
    return {"settings": {"placement": rng.choice(STRATEGIES)}, "nodes": old, "timeline": timeline, "until": UNTIL}


class History:
    """What happened to the job. An instance counts once, even while it has a successor beside its old run."""

    def __init__(self, scenario):
        steps = scenario["timeline"]
        self.versions = [step["submit"] for step in steps if step.get("submit", {}).get("name") == "app"]
        self.job, self.change = self.versions[0], self.versions[-1].get("env", {}).get("CHANGE")
        self.runs = [run for run in simulate(scenario).runs if run.job == "app"]
        self.competes = any(step.get("submit", {}).get("name") == "queue" for step in steps)
        self.losses = [step["at"] for step in steps if "fail_node" in step]
        self.drains = {
            drain["node"]: (step["at"], step["at"] + drain.get("deadline", drain.get("notice")))
            for step in steps
            if (drain := step.get("drain_node") or step.get("reclaim_node"))
        }
        self.begins = min([UPDATE, *(start for start, _ in self.drains.values())])
        self.had_room = self.count(before(self.runs, self.begins))

    def count(self, runs):
        return len({run.node if self.job["type"] == "daemon" else run.instance for run in runs})

    def ready(self, time, alive=after):
        truths = [version["simulate"] for version in self.versions]
        healthy = [run for run in alive(self.runs, time) if truths[run.version - 1].get("healthy", True)]
        return self.count(run for run in healthy if run.start + truths[run.version - 1]["ready_after"] <= time)

    def is_draining(self, run):
        return run.node in self.drains and run.end >= self.drains[run.node][0]

    def is_forced_out(self, run):
        """No budget holds at a drain's deadline, nor for a daemon whose node is leaving."""
        leaving = self.is_draining(run) and (self.job["type"] == "daemon" or run.end >= self.drains[run.node][1])
        return leaving or run.outcome == "lost"

    def stops(self):
        return [run for run in self.runs if run.end is not None and not self.is_forced_out(run)]

    def floor(self, time):
        """Instances that lose their node and find no room may be left out, like those that had none at the start."""
        blows = {run.end for run in self.runs if run.end and self.begins <= run.end <= time and self.is_forced_out(run)}
        with_room = min([self.had_room, *(self.count(after(self.runs, blow)) for blow in blows)])
        return with_room - self.job["max_unavailable"]


def judge_budget(history, verdict):
    for time in sorted({run.end for run in history.stops()}):
        stopped = [run for run in history.stops() if run.end == time]
        left, floor = history.ready(time), history.floor(time)
        spared = history.ready(time, lambda runs, time, stopped=stopped: [*after(runs, time), *stopped])
        if left < min(floor, spared):
            verdict.faults.setdefault("budget", f"a stop at {time} leaves {left} ready, and the budget needs {floor}")
        verdict.note(at_the_floor=0 < left == floor)


def judge_stops(history, verdict):
    """Each ready old instance that an update stops is followed by a new one, at the latest after `preempt_after`."""
    old = [run for run in history.stops() if run.version == 1 and not history.is_draining(run)]
    stopped = [run.end for run in old if run.start + history.job["simulate"]["ready_after"] <= run.end]
    starts = sorted(run.start for run in history.runs if run.version == 2)
    for index, time in enumerate(sorted(stopped)):
        disturbed = any(time <= blow <= time + PREEMPT_AFTER for blow in history.losses) or history.drains
        if disturbed and history.change != "unplaceable":
            break
        if index >= len(starts) or starts[index] > time + PREEMPT_AFTER + 1:
            verdict.faults.setdefault("placeable", f"an instance stops at {time}, and no new one takes its place")


def judge_outcome(history, verdict):
    if history.drains or any(time >= UPDATE for time in history.losses):
        return
    ready, versions = history.ready(UNTIL), {run.version for run in after(history.runs, UNTIL)}
    if ready < history.had_room:
        verdict.faults["count"] = f"{ready} instances are ready in the end, and {history.had_room} were before"
    if history.had_room and versions != {"healthy": {2}, "unhealthy": {1}}.get(history.change, versions):
        verdict.faults["version"] = f"an update to a {history.change} version ends with versions {versions}"
    short = history.had_room < history.job.get("instances", 0)
    verdict.note(healthy_while_short=short and history.change == "healthy")
    verdict.note(rollback_beside_queue=history.competes and history.change in ("unhealthy", "unplaceable"))


def judge(scenario):
    history, verdict = History(scenario), Verdict(scenario)
    judge_budget(history, verdict)
    judge_stops(history, verdict)
    judge_outcome(history, verdict)
    if history.had_room > history.job["max_unavailable"]:
        verdict.traits |= {history.job["type"], history.change, *(key for step in scenario["timeline"] for key in step)}
    return verdict


def judge_with_room(scenario):
    history, verdict = History(scenario), Verdict(scenario)
    if dark := [run.end for run in history.runs if run.end is not None and not history.ready(run.end)]:
        verdict.faults["never_dark"] = f"no instance is ready at {min(dark)}"
    if history.ready(UNTIL) != history.job["instances"]:
        verdict.faults["never_dark"] = f"{history.ready(UNTIL)} instances are ready in the end"
    if history.job["max_unavailable"] >= history.job["instances"]:
        verdict.note(update=history.change, drain=history.drains, preempts=history.competes)
    return verdict


TRIALS = Trials(generate, judge, per_seed=25)
WITH_ROOM = Trials(generate_with_room, judge_with_room, per_seed=8)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_update_or_drain_goes_below_the_budget(seed):
    TRIALS.assert_kept(seed, "budget")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_instance_stops_for_a_version_that_cannot_be_placed(seed):
    TRIALS.assert_kept(seed, "placeable")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_has_its_former_count_after_an_update_or_a_rollback(seed):
    TRIALS.assert_kept(seed, "count")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_healthy_version_rolls_out_and_an_unhealthy_one_rolls_back(seed):
    TRIALS.assert_kept(seed, "version")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_service_with_room_for_a_successor_always_has_a_ready_instance(seed):
    WITH_ROOM.assert_kept(seed, "never_dark")


def test_enough_updates_have_a_budget_that_binds():
    TRIALS.assert_covers(service=4, stateful=2, daemon=2, at_the_floor=4, **dict.fromkeys(VERSIONS, 1.5))
    TRIALS.assert_covers(fail_node=2, drain_node=1, reclaim_node=1, healthy_while_short=0.25, rollback_beside_queue=1)


def test_enough_services_would_go_dark_by_their_budget_alone():
    WITH_ROOM.assert_covers(update=1.5, drain=1.5, preempts=0.5)

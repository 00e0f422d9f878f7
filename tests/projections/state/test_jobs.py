"""A job is kept in parts, most of them shared, and gives back the spec that it was given."""

import gc
import tracemalloc

import msgspec
import pytest

from paceline.events import decisions as d
from paceline.events.manifests import parse_job
from paceline.events.specs import Group, JobSpec, NodeSpec
from paceline.projections.evolve import evolve
from paceline.projections.state import State
from paceline.projections.state.sharing import EMPTY
from paceline.projections.state.templates import BYTES_PER_ITEM, weight
from tests.support.invariants import copy_of

OWN = {"env": {"A": "1,2"}, "labels": {"team": "é"}, "workdir": "/work", "after": ["first"]}
MANIFESTS = [
    {"name": "plain", "command": "true"},
    {"name": "own", "command": ["echo", '"a", b'], "resources": {"cpu": 2, "fpga": 1}, "time_limit": "1h", **OWN},
    {"name": "web", "type": "service", "command": "serve", "ports": ["http"], "require": {"disk": ["ssd"]}},
    {
        "name": "gang",
        "gang": True,
        "groups": [
            {"name": "chief", "command": "lead", "resources": {"cpu": 1}, "env": {"ROLE": "chief"}},
            {"name": "worker", "instances": 3, "command": "work", "resources": {"gpu": 1}},
        ],
    },
]


def accept(state, spec):
    evolve(state, d.JobAccepted(job=(number := state.cell.next_job), spec=spec, owner="u", principal="u", request=""))
    return state.jobs[number]


def weight_as_written(spec):
    written = msgspec.json.encode(spec)
    return len(written) + BYTES_PER_ITEM * written.count(b",")


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda manifest: manifest["name"])
def test_every_version_comes_back_whole_and_weighs_what_it_did(manifest):
    state, first, second = State(), parse_job(manifest), parse_job(manifest | {"priority": 3, "env": {"B": "2"}})
    job = accept(state, first)
    least = weight_as_written(JobSpec(name="", groups=(Group(),)))
    assert weight(job.name, job.template, job.resources, job.details) == weight_as_written(first) - least
    evolve(state, d.NodesJoined(nodes=[NodeSpec(name="n")]))
    evolve(state, d.RunsPlaced(job=1, version=1, first_run=1, instances=[0], nodes=["n"], rule=""))
    evolve(state, d.JobUpdated(job=1, version=2, spec=second))
    restored = copy_of(state).jobs[1]
    assert job.specs == restored.specs == {1: first, 2: second}
    assert (restored, restored.spec) == (job, second)


def test_a_name_may_live_in_several_pools():
    state = State()
    evolve(state, d.PoolSet(spec=msgspec.structs.replace(state.pools["/default"].spec, name="/other")))
    one, other = (accept(state, parse_job(MANIFESTS[0] | {"pool": pool})) for pool in ("/default", "/other"))
    assert state.by_name == {"plain": {"/default": one, "/other": other}}
    evolve(state, d.JobEnded(job=one.id, state="cancelled"))
    assert (state.job_named("/default", "plain"), state.job_named("/other", "plain")) == (None, other)
    evolve(state, d.JobEnded(job=other.id, state="cancelled"))
    assert not state.by_name


def test_what_a_template_leaves_blank_cannot_be_read_from_it():
    with pytest.raises(AttributeError, match="job's spec"):
        _ = accept(State(), parse_job(MANIFESTS[1])).template.after


def test_what_stands_for_an_empty_dict_cannot_be_added_to():
    with pytest.raises(TypeError, match="shared"):
        accept(State(), parse_job(MANIFESTS[0])).failures[0] = 1
    assert not EMPTY


def folded(jobs):
    state = State()
    evolve(state, d.NodesJoined(nodes=[NodeSpec(name="n")]))
    for number in range(1, jobs + 1):
        resources = {"cpu": 1 + number % 4, "memory": f"{1 + number % 5}Gi"}
        accept(state, parse_job({"name": f"job-{number}", "command": ["work", str(number)], "resources": resources}))
        if number % 2:
            evolve(state, d.JobsWaiting(jobs=[number], reason=d.Reason("no_room", f"it needs {resources}")))
        else:
            evolve(state, d.RunsPlaced(job=number, version=1, first_run=number, instances=[0], nodes=["n"], rule=""))
    state.take_changes()
    return state


@pytest.mark.parametrize("restored", [False, True])
def test_a_job_takes_few_bytes_and_gives_the_cycle_collector_nothing_to_visit(restored):
    jobs = 1000
    earlier = folded(jobs)
    gc.collect()
    tracked = len(gc.get_objects())
    tracemalloc.start()
    try:
        state = copy_of(earlier) if restored else folded(jobs)
        gc.collect()
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert taken / len(state.jobs) < 800
    assert len(gc.get_objects()) - tracked < jobs / 10

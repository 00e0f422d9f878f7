"""A name is unique within its pool, and a bare one means the sender's own job."""

import pytest
from msgspec.structs import replace

from paceline.events import inputs as i
from tests.support.bench import Bench


@pytest.fixture
def bench():
    bench = Bench(nodes=[{"name": name, "resources": {"cpu": 4}} for name in ("n1", "n2")])
    for pool in ("/a", "/b"):
        bench.pool(name=pool)
    return bench


def end(bench, uid, code=0):
    bench.exit(None, code=code, runs=bench.state.job_with_uid(uid).runs.values())


@pytest.mark.parametrize(
    "other",
    [
        {"command": ["fit", "2"]},
        {"args": ["--fast"]},
        {"env": {"RATE": "2"}},
        {"image": "fit:2"},
        {"workdir": "/other"},
        {"secrets": ["key"]},
        {"liveness_probe": {"exec": ["check"]}},
    ],
    ids=lambda other: next(iter(other)),
)
@pytest.mark.parametrize("kind", ["batch", "training"])
def test_what_a_live_job_runs_is_fixed(bench, kind, other):
    sweep = {"name": "sweep", "type": kind, "command": ["fit", "1"]}
    bench.submit(**sweep)
    assert bench.submit(**sweep | other).code == "name_taken"
    assert bench.job("sweep").version == 1
    assert bench.submit(**sweep, priority=3).changes == ["priority"]


@pytest.mark.parametrize("more", [{"schedule": "@daily"}, {"type": "service"}])
def test_a_schedule_and_a_service_can_be_edited(bench, more):
    bench.submit(name="j", command=["one"], **more)
    assert bench.submit(name="j", command=["two"], **more).changes == ["command"]


def test_a_generated_name_is_never_a_live_one(bench):
    bench.submit(name="fit-2")
    names = [bench.submit(generate_name="fit-").name for _ in range(3)]
    assert names == ["fit-3", "fit-4", "fit-5"]
    assert len(bench.state.jobs) == 4


def test_after_takes_another_principals_job_only_if_told_which(bench):
    theirs = bench.submit("bob", name="prepare", pool="/b").uid
    refusal = bench.submit("ann", name="use", pool="/a", after=["prepare"])
    assert (refusal.code, "write /b/prepare" in refusal.reason) == ("unknown_dependency", True)
    for number, reference in enumerate([theirs, "/b/prepare", "b/prepare"]):
        assert bench.submit("ann", name=f"use-{number}", pool="/a", after=[reference]).state == "pending"
    end(bench, theirs)
    assert all(bench.job(f"use-{number}").runs for number in range(3))


def test_one_principal_that_serves_two_pools_keeps_their_chains_apart(bench):
    failing, passing = (bench.submit("airflow", name="prepare", pool=pool).uid for pool in ("/a", "/b"))
    assert bench.request(i.CancelJob(job="prepare"), "airflow").code == "ambiguous"
    end(bench, failing, code=1)
    end(bench, passing)
    states = [bench.submit("airflow", name="use", pool=pool, after=["prepare"]).state for pool in ("/a", "/b")]
    assert states == ["cancelled", "pending"]


def test_an_admin_must_say_whose_job_it_means(bench):
    bench.submit("ann", name="etl", pool="/a")
    assert bench.request(i.ScaleJob(job="etl", instances=2)).change == "scaled"
    bench.submit("bob", name="etl", pool="/b")
    refusal = bench.request(i.CancelJob(job="etl"))
    assert (refusal.code, "/a/etl" in refusal.reason, "/b/etl" in refusal.reason) == ("ambiguous", True, True)
    assert bench.request(i.CancelJob(job="etl"), "bob").uid == "etl@2"
    assert bench.request(i.CancelJob(job="/a/etl")).uid == "etl@1"


def test_affinity_follows_the_principals_own_job(bench):
    bench.submit("bob", name="cache", pool="/b", require={"node": "n1"})
    bench.submit("ann", name="cache", pool="/a", require={"node": "n2"})
    bench.submit("ann", name="near", pool="/a", affinity=["cache"])
    bench.submit("ann", name="away", pool="/a", anti_affinity=["cache"])
    assert [bench.runs(name)[0].node for name in ("near", "away")] == ["n2", "n1"]


def test_namesakes_have_volumes_of_their_own(bench):
    for user, pool in (("ann", "/a"), ("bob", "/b")):
        uid = bench.submit(user, name="db", pool=pool, type="stateful").uid
        bench.request(i.CancelJob(job=uid), user)
        end(bench, uid)
    assert bench.request(i.DeleteVolumes(job="db")).code == "ambiguous"
    assert bench.submit("ann", name="db", type="stateful").code == "volume_in_other_pool"
    assert bench.request(i.DeleteVolumes(job="db@2"), "ann").code == "not_yours"
    assert bench.request(i.DeleteVolumes(job="db"), "bob").change == "deleted"
    assert bench.request(i.DeleteVolumes(job="db"), "bob").code == "unknown_volume"
    assert bench.request(i.DeleteVolumes(job="db@2")).code == "unknown_volume"
    assert list(bench.state.volumes) == [("/a", "db")]


def test_a_delegate_keeps_its_owners_jobs_apart(bench):
    def submit(owner, **manifest):
        return bench.request(replace(bench.submission(pool="/a", **manifest), owner=owner), "portal")

    bench.pool(name="/a", delegates=["portal"])
    submit("ann", name="prepare")
    assert submit("bob", name="use", after=["prepare"]).code == "unknown_dependency"
    assert bench.request(i.CancelJob(job="prepare", owner="bob"), "portal").code == "unknown_job"
    assert submit("ann", name="use", after=["prepare"]).state == "pending"

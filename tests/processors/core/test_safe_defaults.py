"""What the core does, with nothing configured, so that no work is lost, run twice or left unbounded."""

import pytest

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests import parse_node, parse_settings
from paceline.events.specs import HOUR, SECOND, NodeSpec
from paceline.processors.core.explain import cache_of, explain_live
from tests.support.bench import Bench
from tests.support.invariants import stored

HOST = {"name": "host", "resources": {"cpu": 4, "memory": "8Gi"}}


@pytest.fixture
def bench():
    return Bench(nodes=[HOST])


def configure(bench, **settings):
    return bench.request(i.Configure(change=parse_settings(settings)))


def explained(bench, name):
    return " ".join(explain_live(cache_of(bench.state), bench.job(name)).lines)


@pytest.mark.parametrize(
    ("parent", "old", "new", "code"),
    [
        ({}, {"submitters": ["ann"]}, {}, "widens_access"),
        ({}, {"submitters": []}, {"managers": ["ann"]}, "widens_access"),
        ({"submitters": ["ann", "bob"]}, {"submitters": ["ann"]}, {}, "widens_access"),
        ({}, {"managers": ["ann"]}, {}, "widens_access"),
        ({}, {"submitters": ["ann"]}, {"submitters": ["*"]}, ""),
        ({"submitters": ["ann"]}, {"submitters": ["ann", "bob"]}, {}, ""),
    ],
)
def test_a_pool_is_opened_only_on_purpose(bench, parent, old, new, code):
    bench.pool(name="/p", **parent)
    bench.pool(name="/p/q", **old)
    assert bench.pool(name="/p/q", limit={"cpu": 2}, **new).code == code


def test_a_job_gets_the_nearest_defaults_and_keeps_what_it_states(bench):
    bench.pool(name="/p", defaults={"resources": {"cpu": 2, "memory": "2Gi"}}, max_time_limit="2h")
    bench.pool(name="/p/q", defaults={"cpu": 0.5, "time_limit": "1h"})
    bench.pool(name="/p/r")
    bench.submit(name="bare", pool="/p/q")
    bench.submit(name="stated", pool="/p/r", resources={"memory": "1Gi"})
    specs = [bench.job(name).spec for name in ("bare", "stated")]
    assert [(spec.groups[0].resources, spec.time_limit) for spec in specs] == [
        ({"cpu": 500, "memory": 2 << 30}, HOUR),
        ({"cpu": 2000, "memory": 1 << 30}, 2 * HOUR),
    ]
    assert bench.submit(name="bare", pool="/p/q").change == "unchanged"
    assert bench.submit(name="long", pool="/p/q", time_limit="3h").code == "over_limit"


@pytest.mark.parametrize(
    ("pool", "running"),
    [({"limit": {"cpu": 2}}, 2), ({"user_limit": {"memory": "3Gi"}}, 3), ({"limit": {"cpu": 0.5}}, 1)],
)
def test_a_job_that_asks_for_nothing_keeps_to_a_limit_above_it(bench, pool, running):
    bench.pool(name="/p", **pool)
    bench.pool(name="/p/q")
    bench.submit(name="a", pool="/p/q", instances=50)
    assert len(bench.runs("a")) == running


def test_a_new_limit_holds_for_jobs_that_already_wait(bench):
    bench.pool(name="/p")
    bench.submit(name="first")
    bench.submit(name="a", pool="/p", instances=50, after=["first"])
    bench.pool(name="/p", limit={"cpu": 2})
    bench.exit("first")
    assert len(bench.runs("a")) == 2


@pytest.mark.parametrize("kind", ["batch", "service"])
def test_scaling_up_does_not_pass_a_new_limit(bench, kind):
    bench.pool(name="/p")
    bench.submit(name="a", pool="/p", type=kind)
    bench.pool(name="/p", limit={"cpu": 2})
    assert bench.request(i.ScaleJob(job="a", instances=100)).change == "scaled"
    assert sum(run.version == 2 for run in bench.runs("a")) in (1, 2)
    assert len(bench.runs("a")) <= 3
    assert bench.request(i.SteerRollout(job="a", action="rollback", version=1)).state == "rejected"


def test_volumes_and_wide_training_ranges_count_towards_the_quota(bench):
    configure(bench, max_stored_bytes="1Mi")
    wide = {"type": "training", "max_instances": 65_536, "resources": {"gpu": 1}}
    assert [bench.submit("ann", name=name, **wide).code for name in "ab"] == ["", "over_quota"]
    for name in ("db1", "db2"):
        assert bench.submit("bob", name=name, type="stateful", instances=512).code == ""
        bench.request(i.CancelJob(job=name), "bob")
        bench.confirm_stops(name)
    assert bench.submit("bob", name="more").code == "over_quota"
    bench.request(i.DeleteVolumes(job="db1"), "bob")
    assert bench.submit("bob", name="more").code == ""


def test_tasks_that_ask_for_nothing_spread_up_to_each_nodes_bound():
    bench = Bench(nodes=[HOST, HOST | {"name": "small", "max_tasks": 6}])
    bench.submit(name="few", instances=4)
    assert {run.node for run in bench.runs("few")} == {"host", "small"}
    bench.submit(name="many", instances=1_000_000)
    assert [len(runs) for runs in bench.state.runs_on.values()] == [512, 6]
    assert "2 have no task slot free" in explained(bench, "many")


def test_a_pool_wins_back_its_share_of_the_task_slots():
    bench = Bench(nodes=[HOST | {"max_tasks": 4}], preempt_after=1)
    bench.pool(name="/other")
    bench.submit(name="hog", instances=100)
    bench.submit(name="one", pool="/other", resources={"cpu": 1})
    bench.wait(2)
    bench.confirm_stops("hog")
    assert [len(bench.runs(name)) for name in ("hog", "one")] == [3, 1]


@pytest.mark.parametrize(
    "shape",
    [
        {"instances": 1_000_000},
        {"instances": 1_000_000, "type": "stateful"},
        {"instances": 1_000_000, "gang": True},
        {"instances": 65_536, "type": "training"},
        {"groups": [{"name": "large", "instances": 999_999}, {"name": "small", "resources": {"cpu": 1}}]},
    ],
)
def test_waiting_instances_take_no_room_in_the_state(bench, shape):
    before = len(stored(bench.state))
    assert bench.submit(name="wide", resources={"cpu": 5}, **shape).change == "created"
    assert len(stored(bench.state)) - before < 2000


def test_each_principal_has_a_quota_of_jobs_and_of_bytes(bench):
    configure(bench, max_live_jobs=2, max_stored_bytes="1Mi")
    assert [bench.submit("ann", name=name).code for name in "abc"] == ["", "", "over_quota"]
    large = {"env": {f"V{number}": "x" * 100_000 for number in range(4)}, "type": "service"}
    assert bench.submit("bob", name="big", **large).code == ""
    assert [bench.submit("bob", name="big", priority=n, **large).code for n in (1, 2, 3)] == ["", "", "over_quota"]
    bench.exit("a")
    assert bench.submit("ann", name="c").code == ""


def test_a_copy_starts_only_once_those_that_it_replaces_have_ended(bench):
    bench.submit(name="sync", schedule="@hourly", concurrency_policy="replace", queue_timeout=0)
    for tick in (1, 2, 3):
        bench.round(i.ScheduleDue(job=1, tick=tick * HOUR, label=str(tick)))
        assert [bench.state.jobs[run.job].name for run in bench.state.runs.values()] == ["sync-1"]
    bench.now += SECOND
    bench.confirm_stops("sync-1")
    assert [bench.state.jobs[run.job].name for run in bench.state.runs.values()] == ["sync-3"]


def test_undo_passes_over_versions_that_failed_or_were_undone(bench):
    def settle():
        bench.confirm_stops("web")
        bench.ready("web")

    def update(command):
        bench.submit(name="web", type="service", command=command, ready_timeout=5)
        bench.confirm_stops("web")

    def undo():
        answer = bench.request(i.SteerRollout(job="web", action="rollback"))
        settle()
        return answer.code or bench.job("web").version

    update("one")
    settle()
    update("broken")
    bench.wait(6)
    settle()
    assert undo() == "unknown_version"
    for command in ("three", "four"):
        update(command)
        settle()
        assert undo() == 1
    update("five")
    settle()
    bench.request(i.SteerRollout(job="web", action="rollback"))
    update("six")
    settle()
    assert undo() == 1


@pytest.mark.parametrize("how", ["the node returns", "release"])
@pytest.mark.parametrize("first", ["cancel", "silence"])
def test_a_job_that_must_not_run_twice_keeps_its_name_until_it_has_surely_stopped(first, how):
    bench = Bench(nodes=[HOST, HOST | {"name": "spare"}])
    once = {"name": "once", "on_lost": "wait", "resources": {"cpu": 1}}
    bench.submit(**once)
    steps = [i.CancelJob(job="once"), i.NodesSilent(nodes=["host"])]
    for step in steps if first == "cancel" else reversed(steps):
        bench.round(step)
    refusal = bench.submit(**once)
    assert (bench.job("once").state, refusal.code) == ("running", "job_ending")
    assert "paceline release once@1 0" in refusal.reason
    assert "may still run on host" in explained(bench, "once")
    if how == "release":
        bench.request(i.ReleaseInstance(job="once@1", instance=0))
    else:
        bench.round(i.NodesUp(nodes=[parse_node(HOST)]))
        bench.confirm_stops("once")
    assert bench.of(d.JobEnded)[0].state == "cancelled"
    assert bench.submit(**once).change == "created"


def test_a_paused_cell_starts_and_evicts_nothing_until_it_resumes(bench):
    bench.submit(name="low", resources={"cpu": 3})
    bench.submit(name="db", type="stateful")
    configure(bench, paused=True)
    bench.exit("db", code=1)
    bench.round(*(bench.submission(name=f"burst-{number}") for number in range(40)))
    bench.submit(name="high", resources={"cpu": 3}, priority=1)
    bench.submit(name="agent", type="daemon")
    bench.submit(name="brief", queue_timeout=60)
    bench.wait(3600)
    bench.wait(3600)
    assert [(run.id, run.stop) for run in bench.state.runs.values()] == [(1, None)]
    assert [bench.job(name).why_waiting.code for name in ("high", "db")] == ["paused", "paused"]
    assert "paceline resume" in explained(bench, "high")
    assert bench.core.next_wake() is None
    configure(bench, paused=False)
    assert all(bench.runs(name) for name in ("db", "burst-39", "agent", "brief"))
    assert bench.runs("low")[0].stop


@pytest.mark.parametrize("how", ["it is put back", "release"])
def test_an_instance_whose_volume_is_missing_waits(bench, how):
    bench.submit(name="db", type="stateful")
    node = parse_node(HOST)
    bench.exit("db", cause="volume_missing", code=-1)
    bench.round(i.NodesUp(nodes=[NodeSpec(name="host", resources=node.resources, missing_volumes=(1,))]))
    bench.wait(3600)
    assert (bench.runs("db"), bench.job("db").why_waiting.code) == ([], "volume_missing")
    bench.round(i.ReleaseInstance(job="db", instance=0) if how == "release" else i.NodesUp(nodes=[node]))
    assert bench.runs("db")
    assert bench.state.volumes["/default", "db"][0].id == (2 if how == "release" else 1)


def test_a_node_that_cannot_confine_takes_only_admins_jobs():
    bench = Bench(nodes=[HOST | {"admins_only": "the kernel has no Landlock"}])
    bench.submit("ann", name="theirs")
    bench.submit(name="ours")
    assert (len(bench.runs("theirs")), len(bench.runs("ours"))) == (0, 1)
    assert "confine" in bench.job("theirs").why_waiting.text
    assert "the kernel has no Landlock" in explained(bench, "theirs")


def test_tasks_have_the_rights_of_whoever_wrote_what_they_run(bench):
    def rights_after(user, name, **manifest):
        bench.submit(user, name=name, pool="/p", type="service", **manifest)
        return bench.job(name).confined_as(bench.job(name).spec)

    bench.pool(name="/p", managers=["mia"])
    assert rights_after(None, "admins", command="one") == ""
    assert rights_after("mia", "admins", command="one", priority=1) == ""
    assert rights_after("mia", "admins", command="two") == "mia"
    assert rights_after("ann", "anns", command="one") == "ann"
    assert rights_after(None, "anns", command="two") == "ann"
    assert rights_after("mia", "anns", command="three") == "mia"
    bench.core.decide(99, bench.now, [i.Input(bench.submission(name="named"), "root", role="admin")], bench.history)
    assert bench.job("named").confined_as(bench.job("named").spec) == ""

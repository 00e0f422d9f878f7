import pytest

from paceline.events import inputs as i
from paceline.events.manifests import parse_node
from paceline.events.specs import SECOND
from paceline.processors.core.explain import cache_of, explain_live, pools_of, unmet_demand
from tests.support.bench import Bench
from tests.support.invariants import stored

WEB = {"name": "web", "type": "service", "resources": {"cpu": 1}}
GPU_NODE = {"resources": {"cpu": 8, "gpu": 8}, "labels": {"rack": "r2"}}
NODES = [{"name": "plain", "resources": {"cpu": 8}}, *({"name": f"gpu-{n}", **GPU_NODE} for n in range(2))]


def lines_of(bench, name):
    return explain_live(cache_of(bench.state), bench.job(name)).lines


def test_explain_names_the_pool_the_nodes_and_the_backfill_reservation():
    bench = Bench(NODES)
    bench.submit(name="etl", time_limit="1h", resources={"gpu": 1})
    bench.submit(name="train", gang=True, instances=2, within="rack", resources={"gpu": 8})
    bench.wait(240)
    before = stored(bench.state)
    assert explain_live(cache_of(bench.state), bench.job("train")).lines[:4] == [
        "train has waited 4m for 2 x (8 gpu) in one rack.",
        "/default is entitled to 16 gpu and uses 1 gpu. No limit of the pool is in the way.",
        "Of 3 nodes: 1 has no gpu, 1 has less than 8 gpu free, 1 fits (gpu-1), enough for 1 of its 2.",
        "It has reserved gpu-0, gpu-1, expected free in 56m, when etl reaches its time limit.",
    ]
    assert stored(bench.state) == before


def test_explain_tells_of_a_limit_and_of_a_coming_preemption():
    bench = Bench(NODES)
    bench.pool(name="/small", limit={"cpu": 1})
    bench.submit(name="low", pool="/small", resources={"cpu": 1})
    bench.submit(name="high", pool="/small", priority=1, resources={"cpu": 1})
    told = explain_live(cache_of(bench.state), bench.job("high"))
    assert told.code == "pool_limit"
    assert told.lines[-1] == "It may preempt low by priority, in 30s."
    bench.wait(30)
    bench.confirm_stops("low")
    bench.wait(60)
    assert any(
        line.startswith("1m ago it was evicted for high")
        for line in explain_live(cache_of(bench.state), bench.job("low")).lines
    )


def test_pools_add_up_from_below():
    bench = Bench(NODES)
    bench.pool(name="/org/a", reservation={"cpu": 4}, share=3)
    bench.pool(name="/org/b")
    bench.round(
        *(bench.submission(name=name, pool=f"/org/{name}", instances=50, resources={"cpu": 1}) for name in "ab")
    )
    got = {view.name: (view.entitlement, view.used, view.demand) for view in pools_of(cache_of(bench.state))}
    assert got["/org"] == ({"cpu": 24}, {"cpu": 24}, {"cpu": 76})
    assert got["/org/a"] == ({"cpu": 19}, {"cpu": 19}, {"cpu": 31})


def test_an_autoscaler_sees_what_limits_allow_and_what_nobody_needs():
    bench = Bench(NODES)
    bench.pool(name="/ml", limit={"gpu": 28})
    bench.submit(name="many", pool="/ml", instances=50, resources={"gpu": 2})
    bench.submit(name="huge", resources={"cpu": 64})
    bench.round(bench.submission(name="logs", type="daemon"), i.Wake())
    view = unmet_demand(cache_of(bench.state))
    assert [(each.jobs, each.instances, each.like) for each in view.demand] == [
        (["many"], 6, "gpu-0"),
        (["huge"], 1, None),
    ]
    assert [(shape.like, shape.nodes) for shape in view.shapes] == [("gpu-0", 2)]
    assert view.removable == ["plain"]


@pytest.mark.parametrize(
    ("first", "second", "code", "rules"),
    [
        ({}, {"anti_affinity": [{"job": "first"}]}, "no_room", "its `anti_affinity`"),
        ({"anti_affinity": [{"job": "second"}]}, {}, "no_room", "other jobs' `anti_affinity`"),
        ({}, {"affinity": [{"job": "absent"}]}, "no_fit", "its `affinity`, even if empty"),
        ({}, {"instances": 2, "max_per": {"node": 1}}, "no_room", "its `max_per`"),
        ({}, {"instances": 2, "gang": True, "max_per": {"node": 1}}, "no_fit", "its `max_per`, even if empty"),
        ({}, {"within": "rack"}, "no_fit", "its `within`, even if empty"),
    ],
)
def test_the_journalled_reason_names_the_rule_that_keeps_a_job_off_a_node_with_room(first, second, code, rules):
    bench = Bench(NODES[:1])
    bench.submit(name="first", resources={"cpu": 0.1}, **first)
    bench.submit(name="second", resources={"cpu": 0.1}, **second)
    reason = bench.job("second").why_waiting
    assert reason.text.endswith(rules)
    assert reason.code == code


def test_a_job_that_another_only_wants_to_be_near_is_told_of_no_rule():
    bench = Bench(NODES[:1])
    bench.submit(name="full", resources={"cpu": 8})
    bench.submit(name="follower", affinity=[{"job": "plain"}])
    bench.submit(name="plain", resources={"cpu": 1})
    assert bench.job("plain").why_waiting.text == "no node that it may use has room for it"


def test_the_pool_line_has_the_figures_of_the_table_of_pools():
    bench = Bench([{"name": "n1", "resources": {"cpu": 3.5}}])
    bench.pool(name="/other")
    bench.submit(name="small", pool="/other", resources={"cpu": 0.1})
    bench.submit(name="many", instances=3, resources={"cpu": 1})
    bench.submit(name="late", pool="/other", resources={"cpu": 2})
    assert lines_of(bench, "late")[1] == (
        "/other is entitled to 1.75 cpu and uses 0.1 cpu. No limit of the pool is in the way."
    )
    assert pools_of(cache_of(bench.state))[-1].entitlement == {"cpu": 1.75}


def serving(*cores, **manifest):
    bench = Bench([{"name": f"n{n}", "resources": {"cpu": cpu}} for n, cpu in enumerate(cores, 1)])
    bench.submit(**WEB | manifest)
    bench.ready("web")
    return bench


def test_explain_says_that_a_drain_has_no_room_for_a_service():
    bench = serving(1, 0.5)
    bench.request(i.DrainNode(node="n1", notice=600 * SECOND))
    bench.wait(60)
    assert lines_of(bench, "web")[-1] == (
        "n1 is draining, and stops instance 0 at its deadline, in 9m. "
        "It cannot move yet, as there is no room on the other nodes that it may use, or in its pool."
    )


def test_a_drain_that_waits_for_the_budget_does_not_blame_room():
    bench = serving(3, instances=3)
    bench.round(i.NodesUp(nodes=[parse_node({"name": "n2", "resources": {"cpu": 8}})]))
    bench.request(i.DrainNode(node="n1", notice=600 * SECOND))
    assert lines_of(bench, "web")[-1].endswith("it waits for the moves under way.")
    bench.confirm_stops("web")
    assert lines_of(bench, "web")[-1].endswith("it waits for instances to be ready, and `max_unavailable` is 1.")


@pytest.mark.parametrize(("cores", "more", "warned"), [(1, {}, True), (2, {}, False), (1, {"max_surge": 0}, False)])
def test_explain_warns_before_and_while_an_update_stops_the_only_instance_first(cores, more, warned):
    bench = serving(cores, **more)
    assert any("an update would stop its only instance first" in line for line in lines_of(bench, "web")) == warned
    bench.submit(**WEB | more, env={"V": "2"})
    assert any("the update stops the only ready instance first" in line for line in lines_of(bench, "web")) == warned


def test_a_drained_daemon_is_told_that_it_has_no_node():
    bench = serving(1, type="daemon")
    bench.request(i.DrainNode(node="n1", notice=600 * SECOND))
    bench.confirm_stops("web")
    assert lines_of(bench, "web") == [
        "web has no instances, as no open node matches it.",
        "Of 1 node: 1 is drained or cordoned.",
    ]

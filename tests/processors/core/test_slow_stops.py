"""In scenarios a stop takes no time. Here it does, as on real nodes."""

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.manifests import parse_node
from paceline.events.specs import SECOND
from tests.support.bench import Bench

HOST = {"name": "host", "resources": {"cpu": 4, "gpu": 4}}


def test_room_freed_bit_by_bit_goes_to_the_claimant_and_nobody_is_evicted_twice():
    bench = Bench([HOST])
    bench.pool(name="/owner", reservation={"cpu": 3})
    bench.submit(name="guest", instances=9, resources={"cpu": 1})
    uid = bench.submit(name="owner", pool="/owner", resources={"cpu": 3}).uid
    assert bench.core.next_wake() == bench.now + 30 * SECOND
    bench.wait(30)
    [eviction] = bench.of(d.RunsStopping)
    assert (len(eviction.runs), eviction.reason.code, eviction.reason.claimant) == (3, "reservation", uid)
    assert eviction.reason.numbers.items() >= {"claimant.reservation.cpu": 3000, "victim.use.cpu": 4000}.items()
    for _ in range(2):
        bench.confirm_stops("guest", most=1)
        assert not bench.of(d.RunsPlaced | d.RunsStopping)
    bench.confirm_stops("guest")
    assert (len(bench.runs("owner")), len(bench.runs("guest"))) == (1, 1)


def test_a_promise_outlasts_a_change_in_its_nodes_size_while_it_still_fits():
    bench = Bench([HOST], preempt_after=0)
    bench.submit(name="low", instances=4, resources={"cpu": 1})
    bench.submit(name="high", priority=1, resources={"cpu": 3})
    bench.confirm_stops("low", most=1)
    bench.round(i.NodesUp(nodes=[parse_node(HOST | {"resources": {"cpu": 4.5}})]))
    assert not bench.of(d.RoomReleased | d.RunsPlaced | d.RunsStopping)
    bench.round(i.NodesUp(nodes=[parse_node(HOST | {"resources": {"cpu": 2}})]))
    assert (len(bench.of(d.RoomReleased)), bench.job("high").reservation) == (1, None)


def test_a_cancelled_claimant_gives_its_room_back():
    bench = Bench([HOST], preempt_after=0)
    bench.submit(name="low", instances=4, resources={"cpu": 1})
    bench.submit(name="high", priority=1, resources={"cpu": 4})
    bench.request(i.CancelJob(job="high"))
    bench.confirm_stops("low")
    assert [run.attempt for run in bench.runs("low")] == [2] * 4


def test_a_gang_keeps_its_room_while_its_members_stop():
    bench = Bench([HOST], preempt_after=0)
    bench.submit(name="gang", gang=True, instances=4, resources={"cpu": 1})
    bench.submit(name="later", instances=4, resources={"cpu": 1})
    bench.exit("gang", "vanished", -1, bench.runs("gang")[:1])
    while any(run.stop for run in bench.runs("gang")):
        bench.confirm_stops("gang", most=1)
    assert (len(bench.runs("gang")), bench.runs("later")) == (4, [])


def test_an_instance_scaled_away_and_back_never_runs_twice():
    bench = Bench([HOST])
    bench.submit(name="a", instances=2)
    bench.request(i.ScaleJob(job="a", instances=1))
    bench.request(i.ScaleJob(job="a", instances=2))
    assert len(bench.runs("a")) == 2
    bench.confirm_stops("a")
    assert [(run.instance, run.attempt) for run in bench.runs("a")] == [(0, 1), (1, 2)]


def test_a_paused_update_goes_no_further_until_resumed():
    bench = Bench([HOST])
    bench.submit(name="web", type="service", instances=3)
    bench.ready("web")
    bench.submit(name="web", type="service", instances=3, env={"V": "2"})
    bench.request(i.SteerRollout(job="web", action="pause"))
    bench.confirm_stops("web")
    bench.ready("web")
    assert sorted((run.version, bool(run.stop)) for run in bench.runs("web")) == [(1, False), (1, False), (2, False)]
    bench.request(i.SteerRollout(job="web", action="resume"))
    assert len(bench.of(d.RunsStopping)) == 1


def test_a_volume_outlives_its_job_and_a_release_frees_its_instance():
    bench = Bench([{"name": name, "resources": {"cpu": 1}} for name in "ab"])
    bench.submit(name="db", type="stateful", require={"node": "b"}, resources={"cpu": 1})
    assert bench.request(i.DeleteVolumes(job="db")).code == "volume_in_use"
    bench.request(i.CancelJob(job="db"))
    bench.confirm_stops("db")
    bench.submit(name="db", type="stateful", resources={"cpu": 1})
    assert [run.node for run in bench.runs("db")] == ["b"]
    assert bench.request(i.ReleaseInstance(job="db", instance=0)).code == "node_is_up"
    bench.round(i.NodesSilent(nodes=["b"]))
    assert (bench.runs("db"), bench.job("db").why_waiting.code) == ([], "home_away")
    assert bench.request(i.RemoveNode(node="b")).code == "node_has_volumes"
    bench.request(i.ReleaseInstance(job="db", instance=0))
    assert [run.node for run in bench.runs("db")] == ["a"]
    assert bench.request(i.RemoveNode(node="b")).change == "deleted"


def test_a_failed_gpu_is_withdrawn_and_its_run_moves():
    bench = Bench([HOST])
    bench.submit(name="a", instances=3, resources={"gpu": 1})
    spec = parse_node(HOST)
    bench.round(i.NodesUp(nodes=[type(spec)(name="host", resources=spec.resources, failed_gpus=(1,))]))
    bench.confirm_stops("a")
    assert sorted(run.gpus for run in bench.runs("a")) == [0b0001, 0b0100, 0b1000]


def test_gpus_that_a_training_job_gives_up_reach_the_newcomer():
    bench = Bench([HOST])
    bench.submit(name="a", type="training", max_instances=4, resources={"gpu": 1})
    bench.submit(name="b", type="training", instances=2, resources={"gpu": 1})
    bench.submit(name="bulk", instances=4, resources={"gpu": 1})
    bench.confirm_stops("a", most=1)
    assert not bench.of(d.RunsPlaced | d.RunsStopping)
    bench.confirm_stops("a")
    assert [len(bench.runs(name)) for name in ("a", "b", "bulk")] == [2, 2, 0]


def test_a_killed_worker_is_replaced_and_a_failed_one_fails_its_job():
    bench = Bench([HOST])
    bench.submit(name="a", type="training", max_instances=4, resources={"gpu": 1})
    bench.exit("a", code=137, runs=bench.runs("a")[:1])
    assert len(bench.runs("a")) == 4
    bench.exit("a", code=1, runs=bench.runs("a")[:1])
    assert bench.job("a").ending.state == "failed"


def test_a_stateful_instance_claims_once_and_gets_room_freed_bit_by_bit():
    bench = Bench([HOST], preempt_after=0)
    stateful = {"name": "db", "type": "stateful", "priority": 1, "preemptible": True}
    bench.submit(**stateful, resources={"cpu": 1})
    bench.submit(name="low", instances=9, resources={"cpu": 1})
    bench.submit(**stateful, resources={"cpu": 3})
    bench.confirm_stops("db")
    assert sum(bool(run.stop) for run in bench.runs("low")) == 2
    bench.confirm_stops("low", most=1)
    assert not bench.of(d.RunsPlaced | d.RunsStopping)
    bench.confirm_stops("low")
    assert (len(bench.runs("db")), len(bench.runs("low"))) == (1, 1)


def test_a_victim_of_anti_affinity_does_not_come_back_while_another_is_still_stopping():
    bench = Bench([{"name": "host", "resources": {"cpu": 8}}], preempt_after=0)
    bench.submit(name="noisy", instances=2, resources={"cpu": 1})
    bench.submit(name="quiet", priority=1, anti_affinity=["noisy"], resources={"cpu": 1})
    bench.confirm_stops("noisy", 1)
    assert (len(bench.runs("noisy")), bench.job("quiet").nomination.nodes) == (1, ["host"])
    bench.confirm_stops("noisy")
    assert (len(bench.runs("noisy")), len(bench.runs("quiet"))) == (0, 1)


def test_a_nomination_for_half_a_gpu_does_not_cost_another_job_its_whole_one():
    bench = Bench([{"name": "box", "resources": {"cpu": 4, "gpu": 2}}], preempt_after=0)
    bench.submit(name="fixed", preemptible=False, resources={"gpu": 0.5})
    bench.submit(name="low", instances=4, resources={"cpu": 1})
    bench.submit(name="whole", priority=1, resources={"cpu": 1, "gpu": 1})
    bench.submit(name="half", priority=1, resources={"cpu": 1, "gpu": 0.5})
    assert [bench.job(name).nomination.nodes for name in ("whole", "half")] == [["box"], ["box"]]


def test_a_successor_that_fails_is_tried_on_another_node_while_the_old_run_stays():
    bench = Bench([{"name": name, "resources": {"cpu": 4}} for name in "abc"])
    bench.submit(name="web", type="service", resources={"cpu": 1})
    bench.ready("web")
    [old] = bench.runs("web")
    bench.request(i.DrainNode(node=old.node))
    first = bench.runs("web")[1]
    bench.exit("web", code=1, runs=[first])
    assert bench.runs("web") == [old]
    bench.wait(1)
    assert (bench.runs("web")[1].node not in (old.node, first.node), old.stop) == (True, None)

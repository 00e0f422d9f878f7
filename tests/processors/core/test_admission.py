import pytest

from paceline.events import decisions as d
from paceline.events import inputs as i
from paceline.events.specs import DAY
from tests.support.bench import Bench


@pytest.fixture
def bench():
    return Bench(nodes=[{"name": "host", "resources": {"cpu": 4}}])


def test_a_repeated_id_gets_the_first_answer_and_changes_nothing(bench):
    first = bench.submit(name="a", id="r1", digest="x")
    bench.exit("a")
    again = bench.submit(name="a", id="r1", digest="x")
    assert (again.uid, again.first_seq, bench.state.jobs) == (first.uid, 2, {})


def test_a_reused_id_is_rejected_for_a_week(bench):
    bench.submit(name="a", id="r1", digest="x")
    assert bench.submit(name="b", id="r1", digest="y").code == "id_reused"
    assert bench.submit(name="a", id="r1", digest="x").first_seq == 2
    bench.now += 8 * DAY
    assert bench.submit(name="b", id="r1", digest="y").change == "created"


def test_a_name_means_the_latest_job_to_bear_it(bench):
    old = bench.submit(name="a").uid
    assert bench.submit(name="a").change == "unchanged"
    bench.exit("a", code=1)
    assert bench.submit(name="a").uid != old
    assert bench.submit(name="after-new", after=["a"]).state == "pending"
    assert bench.submit(name="after-old", after=[old]).state == "cancelled"
    assert bench.request(i.CancelJob(job=old)).change == "unchanged"


def test_an_update_leaves_running_batch_instances_alone(bench):
    bench.submit(name="a", instances=2, resources={"cpu": 4})
    assert bench.submit(name="a", instances=2, resources={"cpu": 3}).change == "updated"
    assert [run.version for run in bench.runs("a")] == [1]
    bench.exit("a")
    assert [run.version for run in bench.runs("a")] == [2]
    assert bench.submit(name="a", instances=2, gang=True).code == "fixed_field"


def test_room_is_reused_only_once_the_stop_is_confirmed(bench):
    bench.submit(name="a", resources={"cpu": 4})
    bench.submit(name="b", resources={"cpu": 4})
    assert bench.request(i.CancelJob(job="a")).state == "running"
    assert (bench.runs("b"), bench.submit(name="a").code) == ([], "job_ending")
    bench.exit("a", cause="stopped", code=143)
    assert len(bench.runs("b")) == 1


def test_a_long_chain_is_cancelled_without_recursion(bench):
    bench.submit(name="j0", resources={"cpu": 99})
    bench.round(*(bench.submission(name=f"j{n}", after=[f"j{n - 1}"]) for n in range(1, 1500)))
    bench.request(i.CancelJob(job="j0"))
    assert bench.state.jobs == {}


@pytest.mark.parametrize(
    ("pool", "numbers"),
    [
        ({"name": "/x", "reservation": {"cpu": 8}, "limit": {"cpu": 4}}, "reserve 8 cpu, more than its limit of 4"),
        ({"name": "/org/b/c", "reservation": {"cpu": 5}}, "reserve 11 cpu, more than its own reservation of 10"),
        ({"name": "/org", "reservation": {"cpu": 5}}, "reserve 6 cpu, more than its own reservation of 5"),
        ({"name": "/org", "limit": {"cpu": 5}}, "reserve 6 cpu, more than its limit of 5"),
        ({"name": "/org/a/deeper"}, "/org/a has 1 live job"),
    ],
)
def test_a_pool_change_that_cannot_hold_changes_nothing(bench, pool, numbers):
    bench.pool(name="/org", reservation={"cpu": 10})
    bench.pool(name="/org/a", reservation={"cpu": 6})
    bench.submit(name="a", pool="/org/a")
    answer = bench.pool(**pool)
    assert (answer.state, bench.decisions) == ("rejected", [answer])
    assert numbers in answer.reason


def test_a_pool_is_deleted_only_once_empty(bench):
    bench.pool(name="/org/a")
    bench.submit(name="a", pool="/org/a")
    assert bench.request(i.DeletePool(pool="/org")).code == "pool_has_children"
    assert bench.request(i.DeletePool(pool="/org/a")).code == "pool_has_jobs"
    bench.exit("a")
    assert bench.request(i.DeletePool(pool="/org/a")).change == "deleted"
    assert bench.submit(name="b", pool="/org").state == "pending"


def test_a_pool_and_its_job_may_come_and_go_in_one_round(bench):
    made = i.SetPool(spec=bench.pool_spec(name="/brief"))
    bench.round(made, bench.submission(name="a", pool="/brief"), i.CancelJob(job="a"), i.DeletePool(pool="/brief"))
    assert [each.state for each in bench.of(d.Answered)] == ["applied", "pending", "cancelled", "applied"]


def test_an_inventory_loses_what_is_missing_and_finds_orphans(bench):
    bench.submit(name="a", instances=2)
    seq = bench.state.cell.seq
    bench.submit(name="newer")
    bench.round(i.NodeInventory(node="host", seq=seq, runs=[1, 77]))
    assert [(each.runs, each.outcome) for each in bench.of(d.RunsEnded)] == [([2], "lost")]
    assert bench.of(d.OrphansFound) == [d.OrphansFound(node="host", runs=[77])]


def test_a_reason_is_written_once_and_an_idle_cluster_needs_no_wake(bench):
    assert bench.core.next_wake() is None
    bench.submit(name="huge", resources={"cpu": 64})
    assert [each.reason.code for each in bench.of(d.JobsWaiting)] == ["no_fit"]
    assert (bench.round(i.Wake()), bench.core.next_wake()) == ([], None)

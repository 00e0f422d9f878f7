"""When failures to start make an application avoid a node, and when they make it give up."""

from paceline import JobView, RunView
from paceline.spark.roster import Roster


def end_one(roster, node, outcome="failed", launched=False):
    roster.want(len(roster.live) + 1)
    (executor,) = roster.to_add()
    if launched:
        roster.launched(executor)
    run = RunView(id=1, job="j", instance=0, attempt=1, version=1, node=node, gpus=[], state="ended", start=0)
    run.outcome = outcome
    return roster.ended(executor, JobView(name="j", state="failed", submitted=0), run)


def test_only_failures_in_a_row_before_the_driver_is_reached_count_against_a_node():
    roster = Roster()
    for _ in range(3):
        assert not end_one(roster, "busy", "preempted").crashed
        end_one(roster, "broken")
        end_one(roster, "flaky")
        assert end_one(roster, "flaky", launched=True).crashed
    assert (roster.excluded_nodes, roster.cannot_start) == (["broken"], False)


def test_five_nodes_that_fail_alike_end_an_application_unless_an_executor_has_worked():
    hopeless, proven = Roster(), Roster()
    end_one(proven, "good", launched=True)
    for node in sorted("abcde" * 3):
        assert not hopeless.cannot_start
        end_one(hopeless, node)
        end_one(proven, node)
    assert (hopeless.cannot_start, proven.cannot_start) == (True, False)

from copy import deepcopy

from paceline.events import inputs as i
from paceline.projections.evolve import evolve
from paceline.projections.views.history import history_lines
from tests.support.bench import Bench

WEB = {"name": "web", "type": "service", "resources": {"cpu": 1}}


def told(bench, act):
    """The lines of the round that `act` makes."""
    state, lines = deepcopy(bench.state), []
    act()
    for decision in bench.decisions:
        lines += [(line.event, line.text) for _, line in history_lines(state, decision)]
        evolve(state, decision)
    return lines


def test_a_successor_is_told_from_the_old_run():
    bench = Bench([{"name": "n1", "resources": {"cpu": 2}}])
    bench.submit(**WEB)
    bench.ready("web")
    assert told(bench, lambda: bench.submit(**WEB, env={"V": "2"}))[2:] == [
        ("nominated", "room is kept on n1"),
        ("placed", "instance 0 on n1 (successor, attempt 2, nominated)"),
        ("nomination ended", "room is no longer kept for it"),
    ]
    assert told(bench, lambda: bench.ready("web"))[:2] == [
        ("ready", "instance 0 on n1 (successor, attempt 2)"),
        ("stopping", "instance 0 on n1 (attempt 1): version 2 replaces it"),
    ]
    pause = i.SteerRollout(job="web", action="pause")
    assert ("requested", "admin asked to steer its rollout") in told(bench, lambda: bench.request(pause))


def test_an_eviction_gives_its_reason_once():
    bench = Bench([{"name": "n1", "resources": {"cpu": 1}}])
    bench.submit(name="low", resources={"cpu": 1})
    bench.submit(name="high", priority=1, resources={"cpu": 1})
    assert "evicted for high" in dict(told(bench, lambda: bench.wait(30)))["evicted"]
    assert dict(told(bench, lambda: bench.confirm_stops("low")))["run preempted"] == "instance 0 on n1"


def test_a_backfill_reservation_goes_by_that_name():
    bench = Bench([{"name": "n1", "resources": {"cpu": 2}}])
    bench.submit(name="first", time_limit="1h", resources={"cpu": 1})
    lines = told(bench, lambda: bench.submit(name="wide", resources={"cpu": 2}))
    assert dict(lines)["backfill reservation"].startswith("room is kept on n1, expected free in 1h")
    assert "reservation ended" in dict(told(bench, lambda: bench.exit("first")))

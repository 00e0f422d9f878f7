"""Among many runs every attempt to preempt is slow, so one round makes only a few."""

from paceline.events import decisions as d
from paceline.processors.core.preemption import preemptor
from tests.support.bench import Bench


def test_preemptions_are_spread_over_rounds_and_all_come_about(monkeypatch):
    monkeypatch.setattr(preemptor, "MANY_RUNS", 10)
    monkeypatch.setattr(preemptor, "MOST_RUNS_VISITED", 3 * 20)
    bench = Bench([{"name": "host", "resources": {"cpu": 20}}])
    bench.submit(name="low", instances=20, resources={"cpu": 1})
    for number in range(8):
        bench.submit(name=f"high-{number}", priority=1, resources={"cpu": 1})
    evicted = []
    for seconds in (30, 1, 1, 1):
        bench.wait(seconds)
        evicted.append(sum(len(each.runs) for each in bench.of(d.RunsStopping)))
    assert evicted == [3, 3, 2, 0]

"""What a leader takes in for long-running jobs: their reports, and the ticks of its own clock."""

from pathlib import Path

import pytest

from paceline.events.bus.base import Bus, Message
from paceline.events.codec import records as codec
from paceline.events.inputs import ProgressReported, ReportEvent, RunsChecked, ScheduleDue, Skipped, UsageMeasured
from tests.processors.leader.test_leader import crashing_on, taken
from tests.support.schedulers import answered, scheduler, submission
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("whole", "ragged"),
    [
        (RunsChecked(runs=[1], ready=[True], ports=[{}]), RunsChecked(runs=[1], ready=[True], ports=[])),
        (ProgressReported(runs=[1], fractions=[0.5]), ProgressReported(runs=[1, 2], fractions=[0.5])),
        (
            UsageMeasured(seq=1, nodes=["a"], cpu=[1], memory=[1], gpu=[0]),
            UsageMeasured(seq=1, nodes=["a"], cpu=[1], memory=[], gpu=[0]),
        ),
    ],
)
async def test_a_report_is_taken_unless_its_columns_differ(
    embedded_bus: Bus, tmp_path: Path, whole: ReportEvent, ragged: ReportEvent
) -> None:
    bus = embedded_bus
    async with scheduler(bus, tmp_path):
        await bus.publish_many([Message(bus.topics.reports, codec.encode(report)) for report in (whole, ragged)])
        await eventually(lambda: taken(bus, Skipped))
    assert [each.event for each in await taken(bus, type(whole))] == [whole]
    assert [each.event for each in await taken(bus, Skipped)] == [Skipped(reason="Its columns differ in length.")]


async def test_a_tick_that_crashes_the_core_is_set_aside(embedded_bus: Bus, tmp_path: Path) -> None:
    bus = embedded_bus
    async with scheduler(bus, tmp_path, new_core=crashing_on(lambda event: isinstance(event, ScheduleDue))):
        await bus.publish(submission(bus, "often", schedule="*/2 * * * * *"))
        skipped = await eventually(lambda: taken(bus, Skipped))
        await bus.publish(submission(bus, "next"))
        answers = await answered(bus, 2)
    assert "ScheduleDue crashed" in skipped[0].event.reason
    assert [answer.state for answer in answers] == ["pending", "pending"]

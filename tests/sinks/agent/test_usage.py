import os
import sys

import pytest

from paceline.events.inputs import UsageMeasured
from paceline.sinks.agent.config import TaskOptions
from paceline.sinks.agent.usage import CALM_SAMPLES, Belief, Use
from paceline.sinks.common.config import MIB
from tests.support.node import NODE, Node
from tests.support.waiting import eventually

GIB = 1024 * MIB


def reported(belief: Belief, *samples: int, **asks: Use) -> list[int | None]:
    reports = [belief.correct(Use(cpu), asks, is_measured=True) for cpu in samples]
    return [report and report.cpu for report in reports]


def test_a_rise_is_reported_at_once_and_a_fall_only_when_it_lasts() -> None:
    belief = Belief(Use(10_000, GIB))
    assert reported(belief, 1000, 1199, 1200) == [1000, None, 1200]
    assert reported(belief, 100, 1200, *[701] * 9) == [None] * 11
    assert reported(belief, *[700] * CALM_SAMPLES) == [None] * (CALM_SAMPLES - 1) + [700]


def test_small_runs_that_the_scheduler_counts_in_full_add_up_to_a_report() -> None:
    belief = Belief(Use(10_000, GIB))
    reported(belief, 1000)
    reports = [reported(belief, 1000, **dict.fromkeys("abcde"[:count], Use(100))) for count in range(1, 6)]
    assert reports == [[None]] * 4 + [[1000]]


def test_a_run_that_came_and_went_hides_no_rise() -> None:
    belief = Belief(Use(10_000, GIB))
    assert reported(belief, 1000) + reported(belief, 3000, batch=Use(2000)) == [1000, None]
    assert reported(belief, 3000) == [3000]


@pytest.mark.parametrize("cgroups", [True, False])
async def test_the_usage_of_ordinary_runs_is_measured(idle_node: Node, cgroups: bool) -> None:
    node = idle_node
    await node.start_agent(resources={"cpu": 1000, "memory": GIB}, tasks=TaskOptions(cgroups=cgroups))
    await node.settled()
    await node.some_heartbeats(3)
    assert await node.usages() == []

    def holds(mebibytes: int, then: str) -> str:
        return f"{sys.executable} -S -c 'import time\nheld = b\"x\" * ({mebibytes} << 20)\n{then}'"

    os.mkfifo(node.scratch / "wake")
    ask = {"cpu": 1000, "memory": 512 * MIB}
    await node.start(1, f"read line < {node.scratch / 'wake'}; {holds(60, 'while True: pass')}", resources=ask)
    await node.start(2, holds(100, "time.sleep(60)"), resources=ask, revocable=True)
    await eventually(node.usages)

    async def latest(busy: bool) -> UsageMeasured | None:
        last = (await node.usages())[-1]
        return last if (last.cpu[0] >= 50, last.memory[0] >= 60 * MIB) == (busy, busy) else None

    idle = await eventually(lambda: latest(busy=False))
    assert (idle.nodes, idle.gpu) == ([NODE], [0])
    assert idle.seq in (node.seq - 1, node.seq)
    (node.scratch / "wake").write_text("\n")
    assert (await eventually(lambda: latest(busy=True))).memory[0] < 100 * MIB

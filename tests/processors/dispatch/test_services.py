from pathlib import Path

from paceline.events import decisions as d
from paceline.events.bus.base import Bus
from paceline.events.commands import EraseVolume, NoteReady
from paceline.events.specs import SECOND, Override
from tests.processors.dispatch.test_dispatch import commands_for, dispatch_all
from tests.support.scripted import node, placed, scripted_journal, submitted


async def test_overrides_readiness_and_the_stop_delay(embedded_bus: Bus, tmp_path: Path) -> None:
    canary = Override(instances=(1,), command=("new",), env={"A": "canary"}, image="app:2")
    spec = {"type": "service", "image": "app:1", "env": {"A": "job"}, "overrides": (canary,), "stop_delay": SECOND}
    async with scripted_journal(embedded_bus) as journal:
        await journal.write(d.NodesJoined(nodes=[node("a")]), *submitted(1, "web", 3, **spec), placed(1, 1, ["a"] * 3))
        await journal.write(d.RunsReady(job=1, runs=[3], ready=True, ports=[{}]))
        await journal.write(d.RunsStopping(job=1, runs=[1, 3], outcome="stopped", reason=d.Reason("scaled")))
    await dispatch_all(embedded_bus, tmp_path / "store")

    start, ready, stop = await commands_for(embedded_bus, "a")
    assert [(each.instances, each.launch.command, each.launch.env, each.launch.image) for each in start.starts] == [
        ([0, 2], ("true",), {"A": "job"}, "app:1"),
        ([1], ("new",), {"A": "canary"}, "app:2"),
    ]
    assert all(each.launch.checked for each in start.starts)
    assert ready.readiness == [NoteReady(runs=[3], nodes=["a"], ready=True)]
    assert [(each.runs, each.delay) for each in stop.stops] == [([1], 0), ([3], SECOND)]


async def test_a_node_that_returns_is_told_again_what_to_erase(embedded_bus: Bus, tmp_path: Path) -> None:
    erased, released = (d.Volume(id=5 + n, name="db", instance=n, pool="/default", node="a") for n in (0, 1))
    async with scripted_journal(embedded_bus) as journal:
        await journal.write(
            d.NodesJoined(nodes=[node("a")]),
            *submitted(1, "db", 2, type="stateful"),
            d.VolumesCreated(volumes=[erased, released]),
            placed(1, 1, ["a", "a"]),
        )
        await journal.write(d.RunsEnded(job=1, runs=[1, 2], outcome="lost", then="waiting"), d.NodesLost(nodes=["a"]))
        await journal.write(
            d.VolumesDeleted(volumes=[erased], erase=True), d.VolumesDeleted(volumes=[released], erase=False)
        )
        await dispatch_all(embedded_bus, tmp_path / "store")
        await journal.write(d.NodesJoined(nodes=[node("a")]))
    await dispatch_all(embedded_bus, tmp_path / "store")

    start, _, deleted, back = await commands_for(embedded_bus, "a")
    assert start.starts[0].volumes == [5, 6]
    assert deleted.erasures == back.erasures == [EraseVolume(node="a", job="db", instance=0, id=5)]

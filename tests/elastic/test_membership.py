"""From the journal's decisions to what a worker is told, and from its progress file back."""

import json
import os
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import pytest

from paceline.events import decisions as d
from paceline.events.bus.base import Bus
from paceline.events.codec.records import decode
from paceline.events.commands import Membership
from paceline.events.inputs import ProgressReported
from paceline.events.specs import Group, Training
from paceline.processors.dispatch.dispatcher import Dispatcher
from paceline.processors.dispatch.sent import already_sent
from paceline.projections.store.snapshots import Snapshots
from paceline.sinks.agent.progress import REPORT_INTERVAL, ProgressWatch, read_progress
from paceline.sinks.common.run_folders import run_folder
from paceline.sinks.supervisor.records import PROGRESS
from tests.support.journals import records_of, values_of
from tests.support.node import NODE, Node
from tests.support.scripted import CELL_ID, ScriptedJournal, node, placed, scripted_journal, submitted
from tests.support.waiting import eventually

OTHER = "n2"


class Scene:
    """A scripted journal, a dispatcher that restarts after each round, and the agent of one of two nodes."""

    def __init__(self, journal: ScriptedJournal, local: Node) -> None:
        self.journal, self.node = journal, local

    async def decide(self, *decisions: d.Decision) -> int:
        seq = await self.journal.write(*decisions)
        store = await Snapshots.open(self.node.scratch / "store", self.node.bus)
        await Dispatcher(self.node.bus, store, await already_sent(self.node.bus)).feed.read_to_end()
        store.save()
        store.close()
        return seq

    async def submit(self, job: int, command: str = "env; echo END; exec sleep 600") -> None:
        groups = (Group(resources={"cpu": 1000}, command=("sh", "-c", command)),)
        training = Training(min_instances=1, max_instances=4)
        await self.decide(
            *submitted(job, f"train{job}", type="training", groups=groups, training=training),
            d.SizeWanted(job=job, waiting=4),
        )

    async def variables(self, run: int) -> dict[str, str]:
        await eventually(lambda: "END" in self.node.output(run))
        return dict(line.split("=", 1) for line in self.node.output(run).splitlines() if "=" in line)

    async def told(self, run: int, generation: int) -> dict[str, Any]:
        path = Path((await self.variables(run))["PACELINE_MEMBERSHIP"])
        await eventually(lambda: json.loads(path.read_text())["generation"] == generation)
        return dict(json.loads(path.read_text()))

    async def sent_to(self, name: str) -> list[Membership]:
        bus = self.node.bus
        records = await records_of(bus, bus.topics.commands, bus.topics.node_partition(name))
        return [each for record in records for each in decode(record.value).memberships if name in each.nodes]


@pytest.fixture
async def scene(embedded_bus: Bus, tmp_path: Path) -> AsyncIterator[Scene]:
    async with scripted_journal(embedded_bus) as journal, Node(embedded_bus, tmp_path).cleaned_up() as local:
        local.cell = CELL_ID
        await local.start_agent()
        ready = Scene(journal, local)
        await ready.decide(d.NodesJoined(nodes=[node(NODE), node(OTHER)]))
        yield ready


def stopping(*runs: int) -> d.RunsStopping:
    return d.RunsStopping(job=1, runs=list(runs), outcome="stopped", reason=d.Reason("scaled"))


def ended(*runs: int) -> d.RunsEnded:
    return d.RunsEnded(job=1, runs=list(runs), outcome="stopped", then="absent")


def runs_in(peers: list[dict[str, Any]]) -> list[int]:
    return [peer["run"] for peer in peers]


async def test_a_workers_file_follows_each_change_even_across_an_agent_restart(scene: Scene) -> None:
    await scene.submit(1)
    seq = await scene.decide(placed(1, 1, [OTHER, NODE], first_instance=2))
    variables, told = await scene.variables(2), await scene.told(2, seq)
    assert (told["rank"], runs_in(told["members"]), told["leaving"]) == (1, [1, 2], [])
    wanted = {"RANK": "1", "WORLD_SIZE": "2", "PACELINE_INSTANCE": "3", "PACELINE_INSTANCES": "2"}
    assert wanted.items() <= variables.items()
    assert variables["PET_RDZV_ENDPOINT"] == f"n2.test:{told['members'][0]['port']}"
    workers = [f"{peer['address']}:{peer['port']}" for peer in told["members"]]
    assert json.loads(variables["TF_CONFIG"]) == {
        "cluster": {"worker": workers},
        "task": {"type": "worker", "index": 1},
    }

    with Path(variables["PACELINE_MEMBERSHIP"]).open() as opened_before:  # noqa: ASYNC230
        told = await scene.told(2, await scene.decide(stopping(1), placed(1, 3, [OTHER, OTHER])))
        assert json.load(opened_before)["generation"] == seq
    assert (told["rank"], runs_in(told["members"]), runs_in(told["leaving"])) == (0, [2, 3, 4], [1])
    assert subprocess.getoutput(variables["PACELINE_DISCOVER_HOSTS"]) == "n1.test:1\nn2.test:2"  # noqa: ASYNC221

    await scene.node.stop_agent()
    await scene.decide(ended(1))
    seq = await scene.decide(d.RunsEnded(job=1, runs=[3], outcome="succeeded", then="succeeded", exit_code=0))
    await scene.node.start_agent()
    told = await scene.told(2, seq)
    assert (runs_in(told["members"]), told["leaving"], told["finished"]) == ([2, 4], [], True)

    assert (await scene.told(2, await scene.decide(stopping(2))))["rank"] is None
    await scene.decide(ended(2))
    await eventually(lambda: not Path(variables["PACELINE_MEMBERSHIP"]).parent.exists())
    generations = [each.generation for each in await scene.sent_to(NODE)]
    assert generations == sorted(set(generations))


async def test_the_rendezvous_stays_with_its_host_and_then_passes_to_a_newcomer(scene: Scene) -> None:
    await scene.submit(1)
    await scene.decide(placed(1, 1, [OTHER, OTHER]))
    await scene.decide(placed(1, 3, [OTHER], first_instance=2))
    await scene.decide(ended(1))
    await scene.decide(placed(1, 4, [OTHER]))
    await scene.decide(ended(2), placed(1, 5, [OTHER], first_instance=1))
    assert [each.rendezvous for each in await scene.sent_to(OTHER)] == [1, 1, None, 4, 4]


async def test_no_two_workers_at_one_address_share_a_port(scene: Scene) -> None:
    await scene.submit(1)
    await scene.submit(2)
    await scene.decide(placed(1, 1, [OTHER, OTHER]))
    await scene.decide(stopping(2), placed(2, 10_001, [OTHER, OTHER]))
    before, first, second = await scene.sent_to(OTHER)
    assert before.ports == first.ports
    assert len({*first.ports, *second.ports}) == 4


async def test_progress_is_reported_though_another_run_puts_a_fifo_there(scene: Scene) -> None:
    await scene.submit(1, 'mkfifo "$PACELINE_PROGRESS"; echo END; exec sleep 600')
    await scene.decide(placed(1, 1, [NODE]))
    await scene.variables(1)
    await scene.submit(2, 'echo 0.25 > "$PACELINE_PROGRESS"; exec sleep 600')
    await scene.decide(placed(2, 2, [NODE]))

    async def reports() -> list[ProgressReported]:
        found = map(decode, await values_of(scene.node.bus, scene.node.bus.topics.reports))
        return [each for each in found if isinstance(each, ProgressReported)]

    assert await eventually(reports) == [ProgressReported(runs=[2], fractions=[0.25])]


@pytest.mark.parametrize(
    ("content", "fraction"),
    [(b"0.5\n", 0.5), (b" 1e-2", 0.01), (b"0.1\n" * 1000 + b"1\n", 1.0), (b"9" * 1000 + b"0" * 300, None)]
    + [(garbage, None) for garbage in (b"", b"half", b"nan", b"inf", b"-0.1", b"50", b"50%", b"\xff\0")],
    ids=lambda value: repr(value)[:20],
)
def test_only_a_fraction_counts_as_progress(tmp_path: Path, content: bytes, fraction: float | None) -> None:
    (tmp_path / "progress").write_bytes(content)
    assert read_progress(tmp_path / "progress") == fraction


def test_only_the_end_of_a_plain_file_is_read(tmp_path: Path) -> None:
    with (tmp_path / "huge").open("wb") as file:
        file.seek(1 << 40)
        file.write(b"\n0.75\n")
    (tmp_path / "link").symlink_to(tmp_path / "huge")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "fifo")
    found = {name: read_progress(tmp_path / name) for name in ("huge", "link", "folder", "fifo", "missing")}
    (tmp_path / "huge").unlink()
    assert found == {"huge": 0.75, "link": None, "folder": None, "fifo": None, "missing": None}


def test_progress_is_reported_only_when_it_has_changed_and_not_too_often(tmp_path: Path) -> None:
    folder, watch = run_folder(tmp_path, "cell", 7), ProgressWatch(tmp_path)
    (folder / PROGRESS).parent.mkdir(parents=True)

    def reported(fraction: float, intervals: float) -> list[float]:
        (folder / PROGRESS).write_text(str(fraction))
        report = watch.poll({folder.name}, intervals * REPORT_INTERVAL)
        return report.fractions if report else []

    assert [reported(0.1, 0), reported(0.2, 0.5), reported(0.3, 1), reported(0.3, 5)] == [[0.1], [], [0.3], []]

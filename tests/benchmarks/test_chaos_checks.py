"""The checks of `benchmarks.chaos` pass a sound history, and each fails one that is spoiled in its own way."""

from pathlib import Path

import pytest

from benchmarks.chaos import checks
from benchmarks.chaos.load import Load
from paceline.events import decisions as d
from paceline.events.bus.base import Bus
from paceline.events.inputs import Input, Wake
from paceline.events.journal import Position
from paceline.events.journal.writer import Chain
from paceline.projections.state import Cell, State
from tests.support.journals import rounds_of, seal, store_entries
from tests.support.scripted import node

MARK = "job 0 1 agent-1\n"


@pytest.fixture
async def sound(embedded_bus: Bus, tmp_path: Path) -> checks.Evidence:
    joined, read = d.NodesJoined(nodes=[node("agent-1")]), Input(Wake(), topic="signals", offset=0)
    await store_entries(embedded_bus, seal(Chain(Position(), "cell", engine="test"), joined, inputs=[read]))
    load = Load(embedded_bus, [], "", tmp_path, seed=0)
    load.acknowledged["job"], load.manifests["job"] = "job@1", {"instances": 1}
    load.marks.write_text(MARK)
    load.done.write_text(MARK)
    job = {"name": "job", "uid": "job@1", "state": "succeeded", "succeeded": 1, "reason": None}
    run = {"id": 1, "job": "job", "instance": 0, "attempt": 1, "node": "agent-1", "start": 1, "end": 2}
    runs = [run | {"outcome": "succeeded", "reason": None}]
    return checks.Evidence(load, [], [job], runs, await rounds_of(embedded_bus), [job], [], {1: {"agent-1"}})


def failing(evidence: checks.Evidence) -> set:
    return {check for check in checks.CHECKS if list(check(evidence))}


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        (checks.nothing_acknowledged_is_lost, lambda it: it.load.acknowledged.update(other=None)),
        (checks.nothing_acknowledged_is_lost, lambda it: it.checkpoints.append({"seq": 1, "hash": "", "signer": ""})),
        (checks.no_request_is_applied_twice, lambda it: it.jobs.append(it.jobs[0])),
        (checks.no_request_is_applied_twice, lambda it: it.rounds.append(it.rounds[0])),
        (checks.no_task_is_given_out_twice, lambda it: it.told[1].add("agent-2")),
        (checks.no_task_is_given_out_twice, lambda it: it.runs.append(it.runs[0] | {"start": 3})),
        (checks.no_task_runs_twice, lambda it: it.load.marks.write_text(2 * MARK)),
        (checks.no_task_runs_twice, lambda it: it.load.marks.write_text("job 0 1 agent-2\n")),
        (checks.all_work_finishes, lambda it: it.load.done.unlink()),
        (checks.all_work_finishes, lambda it: it.outcomes.clear()),
        (checks.no_sound_node_is_lost, lambda it: it.runs.insert(0, it.runs[0] | {"end": 1, "outcome": "lost"})),
    ],
)
async def test_a_spoiled_history_fails_its_own_check(sound: checks.Evidence, check, spoil) -> None:
    assert failing(sound) == set()
    spoil(sound)
    assert failing(sound) == {check}


async def test_a_stored_state_that_differs_is_found(sound: checks.Evidence) -> None:
    saved = {"nodeless": State(cell=Cell(seq=1, time=1, next_node=1)), "ahead": State(cell=Cell(seq=2))}
    assert [each.split()[0] for each in checks.saved_states_equal_replay(sound.rounds, saved)] == list(saved)

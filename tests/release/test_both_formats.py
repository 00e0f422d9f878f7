"""A journal that is of format 1 up to some entry, and of format 2 after it."""

import asyncio
import json
import shutil

import pytest
from click.testing import CliRunner

from paceline.audit.transfer import summarize
from paceline.cli import main
from paceline.events.codec import records as codec
from paceline.events.inputs import EpochStarted, Input
from paceline.events.journal.archive import ArchiveBus, writing_archive
from paceline.events.journal.writer import Chain
from paceline.events.requests import parse_request
from paceline.events.specs import SECOND
from paceline.processors.core.engine import Core
from paceline.processors.leader.engine_version import engine_version
from paceline.projections.state.history_lookup import HistoryLookup
from paceline.projections.timeline.moment import PRESENT
from tests.release.make_sample import SAMPLES
from tests.support.command import job
from tests.support.journals import values_of

OLD = SAMPLES.resolve() / "format-1"


def ask(*arguments):
    result = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


async def continued():
    async with ArchiveBus(OLD / "archive.journal") as bus:
        entries, found = await values_of(bus, bus.topics.journal), await summarize(bus, PRESENT)
    core, chain = Core(found.state), Chain(found.tip, "unused", engine_version())
    request = parse_request(json.dumps({"id": "r", "apply": job("newer", env={"A": "b"})}).encode())
    for event in (EpochStarted(leader="upgraded"), request):
        now, inputs = chain.tip.time + SECOND, [Input(event, "admin")]
        entries += chain.seal(now, inputs, core.decide(chain.next_seq, now, inputs, HistoryLookup()))
    return entries


@pytest.fixture
def both(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    entries = asyncio.run(continued())
    assert [codec.decode(entry).format for entry in entries[-3:]] == [1, 2, 2]
    with writing_archive(file := tmp_path / "both.journal") as archive:
        for entry in entries:
            archive.add(entry)
    return file


def test_it_verifies_and_is_exported_and_run_again(both, tmp_path):
    checkpoint = tmp_path / "checkpoint.json"
    checkpoint.write_text(json.dumps(json.loads((OLD / "facts.json").read_text())["checkpoint"]))
    ask("verify", "--rules", "--checkpoint", checkpoint, "--archive", both)
    exported = ask("export", "jobs", "--archive", both)
    assert ("greeting" in exported, "newer" in exported) == (True, True)
    assert json.loads(ask("what-if", "--json", "--archive", both))["pools"]


def test_it_is_restored_archived_and_salvaged(both, tmp_path):
    data, tip = tmp_path / "data", json.loads(ask("verify", "--json", "--archive", both))
    ask("restore", both, "--data", data)
    ask("archive", again := tmp_path / "again.journal", "--data", data, "--at", tip["entries"])
    assert again.read_bytes() == both.read_bytes()

    ask("restore", again, "--data", shorter := tmp_path / "shorter")
    ask("archive", longer := tmp_path / "longer.journal", "--data", shorter)
    ask("restore", longer, "--data", lossy := tmp_path / "lossy")
    shutil.rmtree(lossy / "log")
    shutil.copytree(shorter / "log", lossy / "log")
    assert json.loads(ask("accept-loss", "--json", "--data", lossy))["lost_entries"] == 1
    names = {each["name"] for each in json.loads(ask("replay", "--json", "--data", lossy))["jobs"]}
    assert {"greeting", "newer"} <= names

"""What only the embedded log does."""

import asyncio
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from paceline.events.bus.base import BusError, Message
from paceline.events.bus.embedded.bus import EmbeddedBus
from paceline.events.bus.topics import Partition
from tests.support.journals import records_of, values_of

PUBLISH_AND_DIE = """
import asyncio, os, pathlib, signal, sys
from paceline.events.bus.base import Message
from paceline.events.bus.embedded.bus import EmbeddedBus

async def main():
    bus = await EmbeddedBus.open(pathlib.Path(sys.argv[1]))
    await asyncio.gather(*(bus.publish(Message(bus.topics.requests, bytes([n]))) for n in range(100)))
    os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


async def run_publisher(folder: Path) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", PUBLISH_AND_DIE, str(folder)]
    return await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True)


async def test_what_was_acknowledged_survives_a_kill(tmp_path: Path) -> None:
    assert (await run_publisher(tmp_path)).returncode == -signal.SIGKILL
    async with await EmbeddedBus.open(tmp_path) as bus:
        assert await values_of(bus, bus.topics.requests) == [bytes([n]) for n in range(100)]
        assert await bus.publish(Message(bus.topics.requests, b"next")) == 100


async def test_a_second_opener_is_refused(tmp_path: Path) -> None:
    async with await EmbeddedBus.open(tmp_path):
        assert f"The log in {tmp_path} is in use" in (await run_publisher(tmp_path)).stderr
        with pytest.raises(BusError, match="is in use"):
            await EmbeddedBus.open(tmp_path)


async def test_it_can_be_read_beside_its_server_and_after_it(tmp_path: Path) -> None:
    async with await EmbeddedBus.open(tmp_path) as server:
        await server.publish(Message(server.topics.journal, b"1"))
        async with await EmbeddedBus.open(tmp_path, read_only=True) as beside:
            await server.publish(Message(server.topics.journal, b"2"))
            assert await values_of(beside, beside.topics.journal) == [b"1"]
            with pytest.raises(BusError, match="read-only"):
                await beside.publish(Message(beside.topics.journal, b"3"))
    async with await EmbeddedBus.open(tmp_path, read_only=True) as after:
        assert await values_of(after, after.topics.journal) == [b"1", b"2"]


async def test_a_missing_log_or_another_cell_is_an_error(tmp_path: Path) -> None:
    with pytest.raises(BusError, match="There is no log in"):
        await EmbeddedBus.open(tmp_path / "nothing", read_only=True)
    assert not (tmp_path / "nothing").exists()
    async with await EmbeddedBus.open(tmp_path, "east") as bus:
        await bus.publish(Message(bus.topics.requests, b"1"))
    with pytest.raises(BusError, match="belongs to the cell east, not west"):
        await EmbeddedBus.open(tmp_path, "west")


async def test_trimming_drops_only_what_has_expired(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    now = time.time_ns()
    async with await EmbeddedBus.open(tmp_path) as bus:
        topics = bus.topics
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: now - 3600 * 10**9)
            await bus.publish_many([Message(topic, b"old") for topic in (topics.heartbeats, topics.journal) * 3])
        await bus.publish(Message(topics.heartbeats, b"new"))
        bus.trim(now // 10**6)
        assert [(each.offset, each.value) for each in await records_of(bus, topics.heartbeats)] == [(3, b"new")]
        bus.trim(2 * now // 10**6)
        assert await values_of(bus, topics.heartbeats) == []
    async with await EmbeddedBus.open(tmp_path) as bus:
        assert await values_of(bus, topics.journal) == [b"old"] * 3
        assert await bus.ends([Partition(topics.heartbeats)]) == {Partition(topics.heartbeats): 4}


async def test_concurrent_publishers_share_syncs(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    async with await EmbeddedBus.open(tmp_path) as bus:
        writes, append = [], bus.log.append
        monkeypatch.setattr(bus.log, "append", lambda messages: writes.append(len(messages)) or append(messages))
        await asyncio.gather(*(bus.publish(Message(bus.topics.requests, b"x")) for _ in range(200)))
    assert writes == [200]


async def test_a_damaged_file_is_an_error_and_not_a_shorter_log(tmp_path: Path) -> None:
    async with await EmbeddedBus.open(tmp_path) as bus:
        await bus.publish_many([Message(bus.topics.journal, str(n**40).encode()) for n in range(2000)])
    (table,) = tmp_path.glob("*.sst")
    data = bytearray(table.read_bytes())
    data[len(data) // 2] ^= 1
    table.write_bytes(data)
    async with await EmbeddedBus.open(tmp_path, read_only=True) as bus:
        with pytest.raises(BusError, match=r"Cannot read paceline.journal past offset \d+ .*Corruption"):
            await values_of(bus, bus.topics.journal)

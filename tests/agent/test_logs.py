"""Output: its order, its cap, and reading it here and over HTTP."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import pytest

from paceline.events.errors import InputError, PacelineError
from paceline.sinks.agent.config import MIB, AgentConfig, Retention
from paceline.sinks.keeper.output import STDOUT, OutputLog
from paceline.sinks.logs.fetch import LogFetcher
from paceline.sinks.logs.reader import NoSuchLogError, Piece, read_log
from tests.support.node import NODE, Node, Result
from tests.support.waiting import eventually


@pytest.fixture(params=["from disk", "over HTTP"])
async def fetcher(idle_node: Node, request: pytest.FixtureRequest) -> AsyncIterator[LogFetcher]:
    fetcher = LogFetcher("secret", {NODE: idle_node.folder} if request.param == "from disk" else {})
    yield fetcher
    await fetcher.close()


async def test_following_a_run_from_before_its_start_to_its_end(idle_node: Node, fetcher: LogFetcher) -> None:
    node = idle_node
    agent = await node.start_agent(log_port=0, log_token="secret")
    assert agent.spec.log_url.startswith("http://127.0.0.1:")
    read = partial(fetcher.read, node=NODE, log_url=agent.spec.log_url, cell=node.cell, run=1)
    with pytest.raises(NoSuchLogError):
        await read()
    waiting = asyncio.create_task(read(wait=30))
    await node.start(1, f"printf 'out\\377'; {node.until('more')}; printf err >&2; {node.until('end')}")
    first = await waiting
    assert (first.pieces, first.complete) == ([Piece("stdout", b"out\xff")], False)
    node.open("more")
    second = await read(offset=first.next_offset, wait=30)
    assert (second.pieces, second.complete) == ([Piece("stderr", b"err")], False)
    node.open("end")
    last = await read(offset=second.next_offset, wait=30)
    assert (last.pieces, last.skipped, last.complete) == ([], 0, True)
    for offset in (-1, 1, 10_000):
        with pytest.raises(InputError, match=f"offset {offset} is not a position"):
            await read(offset=offset)


async def test_http_errors_name_the_node_and_the_cause(idle_node: Node) -> None:
    url = (await idle_node.start_agent(log_port=0, log_token="secret")).spec.log_url
    fetcher = LogFetcher("wrong")
    read = partial(fetcher.read, node=NODE, cell=idle_node.cell, run=1)
    with pytest.raises(PacelineError, match=r"node n1 at http.* refused the token"):
        await read(log_url=url)
    with pytest.raises(PacelineError, match="node n1 does not serve"):
        await read(log_url="")
    await idle_node.stop_agent()
    with pytest.raises(PacelineError, match="cannot read output from node n1"):
        await read(log_url=url)
    await fetcher.close()


def test_logs_are_never_served_without_a_token(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="needs a token"):
        AgentConfig(folder=tmp_path, log_port=0)


async def test_a_large_output_arrives_whole(node: Node) -> None:
    await node.start(1, "seq 600000")
    await node.result(1)
    assert node.output(1) == "".join(f"{number}\n" for number in range(1, 600_001))


async def test_a_flood_is_capped_and_holds_up_no_other_task(idle_node: Node) -> None:
    node = idle_node
    await node.start_agent(retention=Retention(log_size=MIB))
    await node.start(1, f"timeout 30 yes & {node.until('enough')}; kill $!; wait; echo the end")
    await eventually(lambda: node.run_folder(1).exists() and read_log(node.run_folder(1)).skipped > 2 * MIB)
    await node.start(2, "echo calm")
    assert await node.result(2) == Result("exited", 0)
    assert node.output(2) == "calm\n"
    node.open("enough")
    await node.result(1)
    assert MIB // 2 < sum(path.stat().st_size for path in node.run_folder(1).glob("output.*")) <= MIB
    assert node.output(1).endswith("the end\n")


def test_a_frame_that_is_half_written_is_left_for_the_next_read(tmp_path: Path) -> None:
    log = OutputLog(tmp_path, MIB)
    log.append(STDOUT, b"one")
    log.append(STDOUT, b"two")
    log.close()
    segment = tmp_path / "output.0"
    whole = segment.read_bytes()
    segment.write_bytes(whole[:-1])
    first = read_log(tmp_path)
    segment.write_bytes(whole)
    assert first.pieces + read_log(tmp_path, first.next_offset).pieces == [
        Piece("stdout", b"one"),
        Piece("stdout", b"two"),
    ]

"""Probes, ports and volumes, on one real agent."""

import socket
import sys
import time
from typing import Any

import msgspec
import pytest

from paceline.events.commands import EraseVolume, Gang, NoteReady, StartRuns, StopRuns
from paceline.events.specs import SECOND, Probe
from paceline.sinks.agent.config import TaskOptions
from paceline.sinks.common.environment import expand
from paceline.sinks.common.run_folders import ERASED
from tests.support.kafka import free_port
from tests.support.node import NODE, Node, Result, alive, starts
from tests.support.waiting import eventually

WEB = [sys.executable, "-S", "-m", "http.server", "--bind", "127.0.0.1", "$(PORT_HTTP)"]


def probe(kind: Any, *command: str, **fields: Any) -> Probe:
    return Probe(kind=kind, command=command, **{"period": SECOND // 20, "timeout": 20 * SECOND, **fields})


def on_volume(run: int, command: str, volume: int = 7) -> StartRuns:
    return msgspec.structs.replace(starts([run], command), volumes=[volume])


async def acknowledge(node: Node, run: int, ready: bool = True) -> None:
    await node.send(readiness=[NoteReady(runs=[run], nodes=[NODE], ready=ready)])
    await node.settled()


async def test_http_readiness_follows_the_status(node: Node) -> None:
    ready = probe("http", port="http", path="/healthy")
    await node.start(1, WEB, workdir=str(node.scratch), ports=("http",), checked=True, readiness=ready)
    await eventually(lambda: '"GET /healthy HTTP/1.1" 404' in node.output(1))
    assert not any(is_ready for is_ready, _ in await node.findings(1))
    node.open("healthy")
    ports = await node.until_ready(1)
    socket.create_connection(("127.0.0.1", ports["http"])).close()
    (node.scratch / "healthy").unlink()
    assert await node.until_ready(1, False) == ports


async def test_readiness_is_resent_until_the_journal_has_it_and_a_new_agent_does_not_flap(node: Node) -> None:
    tries = node.scratch / "tries"
    # It fails twice in every three tries, which is within its threshold.
    shaky = probe("exec", "sh", "-c", f'echo >> {tries}; [ "$MODE" = on ] && [ $(($(wc -l < {tries}) % 3)) = 1 ]')
    ready = msgspec.structs.replace(shaky, failure_threshold=4)
    await node.start(1, "sleep 60", env={"MODE": "on"}, ports=("a", "b-c"), checked=True, readiness=ready)

    async def resent() -> bool:
        return len(await node.findings(1)) > 1

    await eventually(resent)
    await acknowledge(node, 1)
    await node.stop_agent()
    before = await node.findings(1)
    await node.start_agent()
    await node.some_heartbeats(12)
    assert await node.findings(1) in (before, [*before, before[0]])
    assert all(finding == (True, before[0][1]) for finding in before)


async def test_a_run_is_ready_only_once_its_command_runs(node: Node) -> None:
    await node.start(1, ["no-such-program"], checked=True)
    await node.start(2, "echo $PORT_ADMIN_UI $PACELINE_PORT_ADMIN_UI; sleep 60", ports=("admin-ui",), checked=True)
    port = (await node.until_ready(2))["admin-ui"]
    assert await eventually(lambda: node.output(2)) == f"{port} {port}\n"
    assert (await node.result(1)).cause == "unstartable"
    assert await node.findings(1) == []


@pytest.mark.parametrize(
    ("liveness", "problem"),
    [
        (probe("tcp", port="http"), "connection refused"),
        (probe("exec", "sh", "-c", "exit 4"), "it exited with 4"),
        (probe("exec", "sleep", "60", timeout=SECOND // 20), "it timed out"),
    ],
)
async def test_a_run_that_fails_its_liveness_probe_is_stopped(node: Node, liveness: Probe, problem: str) -> None:
    await node.start(1, ["sleep", "60"], ports=("http",), checked=True, liveness=liveness)
    cause, exit_code, message = await node.result(1)
    assert (cause, exit_code) == ("unhealthy", 143)
    assert message.startswith("its liveness probe failed 3 times in a row")
    assert message.endswith(problem)


async def test_ports_stay_taken_across_an_agent_restart_until_their_run_is_gone(idle_node: Node) -> None:
    node, port = idle_node, free_port()
    await node.start_agent(tasks=TaskOptions(ports=(port, port)))
    await node.start(1, "sleep 60", ports=("http",), checked=True)
    assert await node.until_ready(1) == {"http": port}
    await node.stop_agent()
    await node.start(2, "sleep 60", ports=("http",), checked=True)
    await node.start_agent(tasks=TaskOptions(ports=(port, port)))
    no_port = Result("unstartable", -1, f"the node has no free port from {port} to {port} for http")
    assert await node.result(2) == no_port
    await node.stop(1)
    await node.result(1)
    with socket.create_server(("127.0.0.1", port)):
        await node.start(3, "sleep 60", ports=("http",), checked=True)
        assert await node.result(3) == no_port
    await node.start(4, "sleep 60", ports=("http",), checked=True)
    assert await node.until_ready(4) == {"http": port}


async def test_a_gang_member_whose_port_is_taken_counts_as_lost(node: Node) -> None:
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        gang = Gang(groups=[""], nodes=[NODE], addresses=["127.0.0.1"], ports=[port])
        await node.send(starts=[msgspec.structs.replace(starts([1], "true"), gang=gang)])
        assert await node.result(1) == Result("vanished", -1, f"its port {port} was taken")


async def test_sigterm_waits_for_the_stop_delay_even_if_the_agent_goes(node: Node) -> None:
    await node.start(1, "trap 'date +%s.%N; exit 0' TERM; echo $$; while :; do sleep 0.02; done")
    (pid,) = await node.printed_pids(1)
    asked = time.time()
    await node.send(stops=[StopRuns(runs=[1], nodes=[NODE], grace=30 * SECOND, delay=SECOND // 2)])
    await node.settled()
    await node.stop_agent()
    await eventually(lambda: not alive(pid))
    await node.start_agent()
    assert await node.result(1) == Result("stopped", 0)
    assert float(node.output(1).split()[-1]) >= asked + 0.5


def test_variables_are_expanded_as_in_kubernetes() -> None:
    env = {"PORT_HTTP": "80", "date": "today", "LOOP": "$(date)"}
    words = ["--port=$(PORT_HTTP)", "$$(PORT_HTTP)", "$(NOPE)", "$(date)", "$(LOOP)"]
    assert expand(["web", *words], env)[1:] == ("--port=80", "$(PORT_HTTP)", "$(NOPE)", "today", "$(date)")
    assert expand(["/bin/sh", "-c", "web $(PORT_HTTP) $(date) $$"], env)[2] == "web 80 $(date) $$"


async def test_a_volume_outlives_its_runs_until_it_is_erased_even_while_the_node_is_away(node: Node) -> None:
    append = "echo $PACELINE_NAME >> $PACELINE_VOLUME/rows; cat $PACELINE_VOLUME/rows"
    for run, volume in ((1, 7), (2, 7), (3, 8)):
        await node.send(starts=[on_volume(run, append, volume)])
        await node.result(run)
        await node.forget(run)
    assert [node.output(run) for run in (2, 3)] == ["etl-0\netl-0\n", "etl-0\n"]
    await node.stop_agent()
    await node.send(erasures=[EraseVolume(node=NODE, job="etl", instance=0, id=7)])
    await node.start_agent()
    await eventually(lambda: [path.parent.name for path in node.folder.rglob("rows")] == ["0.8"])
    await eventually(lambda: not any((node.folder / ERASED).iterdir()))


@pytest.mark.parametrize("shared", ["volume", "instance"])
async def test_a_run_waits_for_an_earlier_one_that_still_lives(node: Node, shared: str) -> None:
    def start(run: int, command: str) -> StartRuns:
        return on_volume(run, command) if shared == "volume" else starts([run], command, uid="etl@1")

    order = node.scratch / "order"
    await node.send(starts=[start(1, f"trap '' TERM; echo $$; {node.until('saved')}; echo first >> {order}")])
    await node.printed_pids(1)
    await node.forget(1)
    await node.send(starts=[start(2, f"echo second >> {order}"), start(3, f"echo never >> {order}")])
    await node.settled()
    await node.stop_agent()
    await node.start_agent()
    await node.stop(3)
    assert await node.result(3) == Result("stopped", -1, "stopped before it started")
    node.open("saved")
    assert await node.result(2) == Result("exited", 0)
    assert order.read_text() == "first\nsecond\n"

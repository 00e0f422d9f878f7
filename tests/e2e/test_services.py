"""Long-running and revocable work, preemption and containers, on three real agents over Kafka."""

import http.client
import itertools
import os
import sqlite3
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tests.support.cluster import PACELINE, lines_of
from tests.support.containers import IMAGE, private_podman
from tests.support.real_nodes import RealCell, real_cell

PYTHON = [sys.executable, "-S", "-c"]
WEB = """
import os, sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(500 if os.environ["RELEASE"] == "broken" else 200)
        self.end_headers()
        self.wfile.write(os.environ["RELEASE"].encode())

ThreadingHTTPServer((os.environ["PACELINE_ADDRESS"], int(sys.argv[1])), Handler).serve_forever()
"""
LEDGER = """
import os, sqlite3, time
db = sqlite3.connect(os.environ["PACELINE_VOLUME"] + "/rows.db", isolation_level=None, timeout=60)
db.execute("create table if not exists rows (number integer primary key, release text, pid integer)")
while True:
    row = db.execute("insert into rows values (null, ?, ?)", (os.environ["RELEASE"], os.getpid()))
    print(row.lastrowid, flush=True)
    time.sleep(0.05)
"""


@pytest.fixture(scope="module")
def three_agents(broker: str) -> Iterator[RealCell]:
    with real_cell(broker, ["a", "b", "c"]) as cell:
        yield cell


@pytest.fixture
def cell(three_agents: RealCell) -> Iterator[RealCell]:
    yield three_agents
    three_agents.cancel_all()


class Caller:
    """Calls each endpoint in turn, and never retries. It learns of endpoints only by following the query."""

    def __init__(self, cell: RealCell, job: str) -> None:
        self.answers: list[str] = []
        self.failures: list[str] = []
        self.fewest = sys.maxsize
        self.done = threading.Event()
        self._cell, self._job = cell, job
        self._endpoints = cell.client.endpoints(job)

    def follow(self) -> None:
        with self._cell.new_client() as client:
            for endpoints in client.watch_endpoints(self._job):
                if self.done.is_set():
                    return
                self._endpoints, self.fewest = endpoints, min(self.fewest, len(endpoints))

    def call(self) -> None:
        for turn in itertools.takewhile(lambda _: not self.done.wait(0.01), itertools.count()):
            endpoints = self._endpoints
            endpoint = endpoints[turn % len(endpoints)]
            try:
                with closing(http.client.HTTPConnection(endpoint.address, endpoint.ports["http"], 30)) as connection:
                    connection.request("GET", "/")
                    answer = connection.getresponse()
                    (self.answers if answer.status == 200 else self.failures).append(answer.read().decode())
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(f"{endpoint}: {error!r}")


def test_no_request_fails_through_an_update_a_bad_update_a_drain_and_an_agent_restart(cell: RealCell) -> None:
    client, until = cell.client, cell.cluster.until

    def release(name: str, **more: Any) -> None:
        probe = {"http_get": {"port": "http"}, "period": 0.5, "timeout": 10}
        service = {"type": "service", "instances": 3, "ports": ["http"], "readiness_probe": probe, "stop_delay": 1}
        cell.submit("web", command=[*PYTHON, WEB, "$(PORT_HTTP)"], env={"RELEASE": name}, **service, **more)

    def serving(version: int) -> set[str] | None:
        endpoints = client.endpoints("web")
        return {each.node for each in endpoints} if [each.version for each in endpoints] == [version] * 3 else None

    def the_ordeal() -> None:
        release("two")
        until(lambda: serving(2) and client.rollout("web").state == "complete", "the update is complete")
        release("broken", ready_timeout=1)
        until(lambda: client.rollout("web").failure and serving(2), "the bad update is rolled back")
        client.drain("a")
        until(lambda: serving(2) == {"b", "c"} and client.node("a").state == "drained", "the node is drained")
        before = client.endpoints("web")
        cell.restart_agent("b")
        calls = len(caller.answers)
        until(lambda: len(caller.answers) > calls + 50, "the client goes on")
        assert client.endpoints("web") == before

    release("one")
    assert until(lambda: serving(1), "the service is up") == {"a", "b", "c"}
    caller = Caller(cell, "web")
    with ThreadPoolExecutor() as threads:
        work = [threads.submit(caller.follow), threads.submit(caller.call)]
        try:
            the_ordeal()
        finally:
            caller.done.set()
            client.undrain("a")
            client.cancel("web")
    for each in work:
        each.result()
    assert caller.failures == []
    assert set(caller.answers) == {"one", "two"}
    assert caller.fewest == 2
    assert len({run.instance for run in client.runs("web") if run.version == 3}) == 1


def test_a_stateful_job_keeps_its_rows_through_an_update_and_an_agents_kill_9(cell: RealCell) -> None:
    client, until = cell.client, cell.cluster.until

    def committed() -> list[int]:
        written = "".join(each.data.decode() for each in client.logs("db") if each.stream == "stdout")
        return [int(line) for line in written.split("\n")[:-1]]

    def until_more_rows() -> None:
        count = len(until(committed, "its output can be read"))
        until(lambda: len(committed()) > count + 3, "rows are written")

    for version, name in enumerate(("one", "two"), 1):
        cell.submit("db", type="stateful", command=[*PYTHON, LEDGER], env={"RELEASE": name})
        until(lambda wanted=[version]: [each.version for each in client.endpoints("db")] == wanted, "it is up")
        until_more_rows()
    (volume,) = client.volumes("db")
    cell.restart_agent(volume.node)
    until_more_rows()
    client.cancel("db")
    client.wait("db")

    (file,) = cell.cluster.root.rglob("rows.db")
    with closing(sqlite3.connect(file)) as db:
        assert set(committed()) <= {number for (number,) in db.execute("select number from rows")}
        writers = db.execute("select min(number), max(number), release from rows group by pid order by 1").fetchall()
    assert len(set(committed())) == len(committed())
    assert [release for *_, release in writers] == ["one", "two"]
    assert writers[0][1] < writers[1][0]
    client.delete_volumes("db")
    until(lambda: not file.exists(), "the volume is erased")


def test_logs_are_followed_through_the_api_from_another_process(cell: RealCell, tmp_path: Path) -> None:
    secrets = cell.agents["c"].data / "secrets" / "default"
    secrets.mkdir()
    (secrets / "word").write_text("open-sesame\n")
    script = f"echo first $WORD; until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo second"
    cell.submit("talk", command=script, require={"node": ["c"]}, secrets=[{"name": "word", "env": "WORD"}])
    env = cell.cluster.env | {"PACELINE_URL": cell.cluster.servers[0].url, "PACELINE_TOKEN": cell.cluster.token}
    with subprocess.Popen([*PACELINE, "logs", "-f", "talk"], env=env, stdout=subprocess.PIPE, text=True) as logs:
        assert logs.stdout
        first = logs.stdout.readline()
        (tmp_path / "go").touch()
        assert (first, logs.stdout.read(), logs.wait()) == ("first ***\n", "second\n", 0)


def test_a_revocable_task_is_evicted_when_its_owners_usage_returns(cell: RealCell, tmp_path: Path) -> None:
    until, wake = cell.cluster.until, tmp_path / "wake"
    os.mkfifo(wake)
    there = {"require": {"node": ["c"]}}
    grow = f"import time; open({str(wake)!r}).read(); held = b'x' * (250 << 20); time.sleep(600)"
    cell.submit("owner", type="service", command=[*PYTHON, grow], resources={"cpu": 1, "memory": "4Gi"}, **there)
    until(lambda: cell.live_runs("owner"), "the owner takes all the node's memory")
    cell.submit("guest", revocable=True, command=["sleep", "600"], resources={"cpu": 1, "memory": "3500Mi"}, **there)
    until(lambda: cell.live_runs("guest"), "the revocable task runs on the slack")
    wake.write_text("")
    until(lambda: not cell.live_runs("guest"), "it is evicted")
    assert [run.outcome for run in cell.client.runs("guest")] == ["preempted"]
    assert [run.state for run in cell.client.runs("owner")] == ["running"]
    assert cell.client.job("guest").state == "pending"


def test_a_pool_wins_back_its_reservation_and_victims_get_their_grace(cell: RealCell, tmp_path: Path) -> None:
    client, until = cell.client, cell.cluster.until
    client.configure({"preempt_after": 0.5})
    client.apply({"kind": "Pool", "name": "/owner", "reservation": {"cpu": 8}})
    idle, stamp = f"echo >> {tmp_path}/up; sleep 600 & wait", "date +%s.%N >> " + str(tmp_path)
    whole_node = {"resources": {"cpu": 4}}
    cell.submit("saves", command=f"trap 'sleep 0.5; {stamp}/saved; exit' TERM; {idle}", **whole_node)
    cell.submit("deaf", command=f"trap '' TERM; {idle}", stop_grace=1.5, **whole_node)
    cell.submit("spared", command=idle, priority=1, **whole_node)
    until(lambda: len(lines_of(tmp_path / "up")) == 3, "the borrowers fill the cluster")
    cell.submit("claim", pool="/owner", instances=2, command=f"{stamp}/$PACELINE_NODE; sleep 600", **whole_node)

    saves, deaf = (client.runs(name)[0] for name in ("saves", "deaf"))
    until(lambda: all(lines_of(tmp_path / run.node) for run in (saves, deaf)), "the pool has its reservation")
    started = {run.job: float(lines_of(tmp_path / run.node)[0]) for run in (saves, deaf)}
    asked = client.job("claim").submitted
    assert asked + 0.5 + 0.5 <= float(lines_of(tmp_path / "saved")[0]) <= started[saves.job]
    assert asked + 0.5 + 1.5 <= started[deaf.job]
    assert [client.runs(name)[0].outcome for name in ("saves", "deaf", "spared")] == ["preempted", "preempted", None]
    assert client.runs("deaf")[0].exit_code == 137


def test_a_container_runs_and_is_killed_at_its_memory_limit(cell: RealCell) -> None:
    with private_podman() as podman:
        cell.submit("hog", image=IMAGE, command="ls /; tail /dev/zero", resources={"cpu": 1, "memory": "32Mi"})
        cell.add_agents(["boxes"], "--runtime", podman.runtime)
        job = cell.client.wait("hog", 90)
        assert (job.state, job.code, job.exit_code) == ("failed", "out_of_memory", 137)
        assert "its limit is 32Mi" in (job.reason or "")
        assert [run.node for run in cell.client.runs("hog")] == ["boxes"]
        listed = "".join(each.data.decode() for each in cell.client.logs("hog")).split()
        assert "bin" in listed
        assert "usr" not in listed
        cell.cluster.power_off(cell.agents["boxes"])

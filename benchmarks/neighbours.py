"""A real service's latency alone and beside cpu hogs: `python -m benchmarks.neighbours`.

The service, its client and the hogs are all tasks of one agent, held to one core so that they must compete.
"""

import asyncio
import json
import logging
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil
import structlog

from paceline.events.bus.embedded.bus import EmbeddedBus
from paceline.events.specs import Probe
from paceline.sinks.agent.config import TaskOptions
from tests.support.node import Node

HOGS = 4
RATE = 100  # requests a second
SECONDS = 4
ROUNDS = 3  # the set-ups take turns, so that other work on the machine falls on all alike

SERVICE = """
import hashlib, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = hashlib.pbkdf2_hmac("sha256", self.path.encode(), b"salt", 1000)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
"""
# Latency counts from when a request was due, so a stall also shows in the requests that it holds up.
CLIENT = f"""
import http.client, json, sys, time
latencies, began = [], time.perf_counter()
for number in range({RATE * SECONDS}):
    due = began + number / {RATE}
    time.sleep(max(due - time.perf_counter(), 0))
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
    connection.request("GET", "/")
    assert len(connection.getresponse().read()) == 32
    latencies.append((time.perf_counter() - due) * 1000)
print(json.dumps(latencies))
"""
HOG = "import os, time\nprint(os.getpid(), flush=True)\nend = time.time() + 60\nwhile time.time() < end: pass"


class SetUp(NamedTuple):
    name: str
    hogs: int
    isolated: bool


SET_UPS = (
    SetUp("alone", 0, isolated=True),
    SetUp(f"beside {HOGS} revocable hogs", HOGS, isolated=True),
    SetUp(f"beside {HOGS} hogs, no isolation", HOGS, isolated=False),
)


def python(program: str, *arguments: str) -> list[str]:
    core = str(max(os.sched_getaffinity(0)))
    return ["taskset", "--cpu-list", core, sys.executable, "-S", "-c", program, *arguments]


async def measure(set_up: SetUp, scratch: Path) -> tuple[list[float], float]:
    """Each request's milliseconds, and the share of the core that the hogs got meanwhile."""
    async with await EmbeddedBus.open(scratch / "bus") as bus, Node(bus, scratch).cleaned_up() as node:
        agent = await node.start_agent(tasks=TaskOptions(cgroups=set_up.isolated))
        if set_up.isolated and not agent.spec.isolation:
            raise SystemExit("This benchmark needs the right to make cgroups.")
        ask, listens = {"cpu": 1000}, Probe(kind="tcp", port="http")
        service = python(SERVICE, "$(PORT_HTTP)")
        await node.start(1, service, resources=ask, ports=("http",), checked=True, readiness=listens)
        port = (await node.until_ready(1))["http"]
        hogs = []
        for run in range(3, 3 + set_up.hogs):
            await node.start(run, python(HOG), resources=ask, revocable=set_up.isolated)
            hogs.append(psutil.Process(*await node.printed_pids(run)))
        for hog in hogs:
            hog.cpu_percent()
        await node.start(2, python(CLIENT, str(port)), resources=ask)
        await asyncio.sleep(SECONDS)
        assert (await node.result(2)).exit_code == 0, node.output(2)
        share = sum(hog.cpu_percent() for hog in hogs) / 100
        for run in (1, *range(3, 3 + set_up.hogs)):
            await node.stop(run)
            await node.result(run)
        return json.loads(node.output(2)), share


async def main() -> None:
    results: dict[SetUp, list[tuple[list[float], float]]] = {set_up: [] for set_up in SET_UPS}
    for set_up in SET_UPS * ROUNDS:
        with tempfile.TemporaryDirectory() as folder:
            results[set_up].append(await measure(set_up, Path(folder)))
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}; {RATE * SECONDS * ROUNDS} requests each")
    for set_up, rounds in results.items():
        percentiles = statistics.quantiles([each for latencies, _ in rounds for each in latencies], n=100)
        share = statistics.mean(share for _, share in rounds)
        print(f"{set_up.name:30} p50 {percentiles[49]:7.1f} ms  p99 {percentiles[98]:7.1f} ms  hogs got {share:.0%}")


if __name__ == "__main__":
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    asyncio.run(main())

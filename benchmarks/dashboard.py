"""How quick the dashboard is on a large, busy cell: a real API process on Kafka, and the page in Chromium.

The journal is written directly, with no scheduler. Run it from the root of the checkout: python -m benchmarks.dashboard
"""

import argparse
import asyncio
import gc
import os
import random
import secrets
import statistics
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import psutil
from playwright.sync_api import expect

from paceline.api.cell_metrics import cell_gauges
from paceline.api.inspector import Inspector
from paceline.events import decisions as d
from paceline.events.bus.embedded.bus import EmbeddedBus
from paceline.events.bus.kafka.bus import KafkaBus
from paceline.events.bus.kafka.settings import KafkaSettings
from paceline.events.specs import Group, NodeSpec, PoolSpec
from paceline.processors.core.engine import warm_up
from paceline.processors.leader.scheduler import wall_clock
from paceline.processors.projector import Projector
from paceline.projections.store.projection import open_projection
from paceline.server.run import YOUNG_OBJECTS
from tests.support.browser import chromium
from tests.support.cluster import Cluster, Server
from tests.support.kafka import running_broker
from tests.support.monitored import fetch
from tests.support.scripted import ScriptedJournal, running, scripted_journal, submitted

JOB_SIZE = 100
POOLS = [f"/team-{number}" for number in range(20)]
ROUNDS_A_SECOND = 10
WATCHED_SECONDS = 30
ASK = {"cpu": 4000, "memory": 16 << 30, "gpu": 1000}
_REPAINT = """async () => {
    const { paintMap } = await import("./assets/map.js");
    const began = performance.now();
    for (let count = 0; count < 20; count++) paintMap();
    return (performance.now() - began) / 20;
}"""


async def fill(journal: ScriptedJournal, nodes: int) -> int:
    """Each node gets up to eight runs of one GPU. Returns the number of jobs."""
    names, chance = [f"node-{number:05}" for number in range(nodes)], random.Random(0)
    size = {"cpu": 64_000, "memory": 512 << 30, "gpu": 8000}
    models = ("A100", "H100", "T4")
    specs = [NodeSpec(name=it, resources=size, labels={"gpu-model": models[n % 3]}) for n, it in enumerate(names)]
    await journal.write(*(d.PoolSet(spec=PoolSpec(name=pool)) for pool in POOLS), time=wall_clock())
    for first in range(0, nodes, 1000):
        await journal.write(d.NodesJoined(nodes=specs[first : first + 1000]), time=wall_clock())
    devices = [(name, 1 << device) for name in names for device in range(chance.randrange(9))]
    decisions: list[d.Decision] = []
    for job in range(1, (jobs := len(devices) // JOB_SIZE) + 1):
        hosts, masks = map(list, zip(*devices[(job - 1) * JOB_SIZE : job * JOB_SIZE], strict=True))
        groups = (Group(instances=JOB_SIZE, resources=ASK, command=("true",)),)
        where = {"first_run": (job - 1) * JOB_SIZE + 1, "instances": list(range(JOB_SIZE)), "nodes": hosts}
        decisions += submitted(job, f"job-{job}", groups=groups, pool=chance.choice(POOLS))
        decisions.append(d.RunsPlaced(job=job, version=1, gpus=masks, rule="tight", **where))
        if job % 50 == 0 or job == jobs:
            await journal.write(*decisions, time=wall_clock())
            decisions = []
    return jobs


async def churn(journal: ScriptedJournal, jobs: int) -> None:
    for job in count(jobs + 1):
        await journal.write(*submitted(job, f"job-{job}"), time=wall_clock())
        await asyncio.sleep(1 / ROUNDS_A_SECOND)


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def browse(cluster: Cluster, server: Server, nodes: int, picture: Path | None) -> None:
    expect.set_options(timeout=300_000)
    cluster.until(lambda: cluster.get("overview"), "the API has caught up and compiled", 600)
    print(f"{nodes:,} nodes, {cluster.get('overview')['runs']:,} runs, {ROUNDS_A_SECOND} rounds a second")
    print(f"{os.cpu_count()} cores, with a load of {os.getloadavg()[0]:.1f}")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(300_000)
        reading, connection = page.locator("#map-reading"), page.locator("#connection")

        def step(name: str, action: Callable[[], object], done: Callable[[], object]) -> None:
            print(f"{name}: {timed(lambda: (action(), done())):.2f} s")

        step("open the page", lambda: page.goto(f"{server.url}/#token={cluster.token}"), connection.wait_for)
        expect(reading).to_contain_text(f"{nodes:,} nodes")
        print(f"paint the map: {page.evaluate(_REPAINT):.0f} ms")
        size = len(fetch(f"{server.url}/v1/map", {"Authorization": f"Bearer {cluster.token}"})[1])
        print(f"the map's answer: {size / 1000:.0f} kB")
        if picture:
            page.screenshot(path=picture)

        process, waits, deadline = psutil.Process(server.process.pid), [], time.monotonic() + WATCHED_SECONDS
        before = sum(process.cpu_times()[:2])
        while time.monotonic() < deadline:
            waits.append(timed(lambda: fetch(f"{server.url}/v1/health")))
            page.wait_for_timeout(50)
        cores = (sum(process.cpu_times()[:2]) - before) / WATCHED_SECONDS
        print(f"with the page open, the API uses {cores:.2f} cores and {process.memory_info().rss >> 20} MiB")
        print(f"another call waits: median {1000 * statistics.median(waits):.0f} ms, most {1000 * max(waits):.0f} ms")

        rows, slider = page.locator("#job-list tbody tr"), page.locator("#slider")
        step("search", lambda: page.fill("#search", "job-7@7"), lambda: expect(rows).to_have_count(1))
        step("open a tile", lambda: page.press("#map", "Enter"), page.locator("#zoom-out").wait_for)
        step("go back in time", lambda: slider.fill("800"), lambda: expect(connection).to_contain_text("As of"))


async def measure(nodes: int, picture: Path | None) -> None:
    name = f"benchmark-{secrets.token_hex(6)}"
    with (
        running_broker() as broker,
        tempfile.TemporaryDirectory() as root,
        Cluster(Path(root), broker, name) as cluster,
    ):
        async with await KafkaBus.open(KafkaSettings(broker=broker), name) as bus, scripted_journal(bus) as journal:
            jobs = await fill(journal, nodes)
            server = cluster.serve("api", "api")
            await asyncio.to_thread(cluster.until, lambda: cluster.get("pools"), "the API has caught up", 600)
            async with running(churn(journal, jobs)):
                await asyncio.to_thread(browse, cluster, server, nodes, picture)


async def measure_costs(nodes: int) -> None:
    """Processor time, which other work on the machine disturbs far less than it does waits."""
    gc.set_threshold(YOUNG_OBJECTS)  # as in a server
    with tempfile.TemporaryDirectory() as root:
        async with await EmbeddedBus.open(Path(root, "bus"), "costs") as bus, scripted_journal(bus) as journal:
            await fill(journal, nodes)
            async with open_projection(bus, Path(root, "store")) as projection:
                projector = Projector(bus, projection)
                await projector.feed.read_to_end()
                warm_up()
                began = time.process_time()
                inspector = Inspector(projector.queries)
                await inspector.pools(projector.queries)
                print(f"load the cache, once: {1000 * (time.process_time() - began):.0f} ms")
                began = time.process_time()
                summary = await inspector.summary(projector.queries)
                print(f"sum up the nodes, on the event loop: {1000 * (time.process_time() - began):.0f} ms")
                stages: dict[str, Callable[[], object]] = {
                    "draw the map": lambda: summary.map_builder.draw(None),
                    "open a tile": lambda: summary.map_builder.draw(None, "=T4", "node-00002", "node-00077"),
                    "metrics": lambda: cell_gauges(summary),
                }
                for name, stage in stages.items():
                    began = time.process_time()
                    stage()
                    print(f"{name}: {1000 * (time.process_time() - began):.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50_000, help="more than 2,000, so that tiles hold several")
    parser.add_argument("--picture", type=Path, help="save a screenshot here")
    parser.add_argument("--costs", action="store_true", help="time only the server's work, with no broker or browser")
    flags = parser.parse_args()
    asyncio.run(measure_costs(flags.nodes) if flags.costs else measure(flags.nodes, flags.picture))


if __name__ == "__main__":
    main()

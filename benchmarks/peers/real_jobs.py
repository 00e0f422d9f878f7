"""Real processes under `paceline up`, beside Slurm: how many start in a second, and how soon one does."""

import secrets
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.kafka_cell import WAIT_TIMEOUT
from benchmarks.peers.figure import Figure, require
from benchmarks.peers.slurm import running_slurm
from paceline.client import Client
from paceline.local.folder import DataFolder
from tests.support.cluster import Cluster
from tests.support.kafka import running_broker

JOBS, SLOTS = 500, 64
BURSTS, JUDGED = 15, 5  # only the last few count: until then Java is busy compiling the new broker
TARGET = 5  # times the peer
STARTS = 50
WARMING = 200  # untimed starts, since a new broker runs on an interpreter until Java has compiled it
IDLE = 0.1  # seconds before each start
READ_CLOCK = ["date", "+%s%N"]


class Setup(NamedTuple):
    on_kafka: bool
    cgroups: bool

    def __str__(self) -> str:
        return f"{'on Kafka' if self.on_kafka else 'on the embedded log'}, {'with' if self.cgroups else 'no'} cgroups"


# The first is judged: like the peer it sets no limits, and of such it is the slower.
SETUPS = (Setup(True, False), Setup(True, True), Setup(False, False))


@contextmanager
def running_up(setup: Setup) -> Iterator[Client]:
    with (
        running_broker() if setup.on_kafka else nullcontext() as broker,
        tempfile.TemporaryDirectory() as root,
        Cluster(Path(root), broker, f"benchmark-{secrets.token_hex(6)}") as cluster,
    ):
        server = cluster.up("--cpu", str(SLOTS), "--memory", "64Gi", "--cgroups" if setup.cgroups else "--no-cgroups")
        with Client(server.url, DataFolder(server.data).read_token()) as client:
            yield client


def job(name: str, command: list[str]) -> dict[str, Any]:
    return {"kind": "Job", "name": name, "command": command, "resources": {"cpu": 1}}


def burst(client: Client, prefix: str) -> float:
    """Jobs a second, from before the request until the API shows that all have ended."""
    names, began = [f"{prefix}-{number}" for number in range(JOBS)], time.perf_counter()
    client.send({"apply": job(name, ["/bin/true"])} for name in names)
    client.wait(names[-1], WAIT_TIMEOUT)
    while any(client.status().jobs.values()):
        require(time.perf_counter() - began < WAIT_TIMEOUT, "Some jobs never ended.")
        time.sleep(0.01)
    took = time.perf_counter() - began
    require(all(client.job(name).state == "succeeded" for name in names), "Not every job succeeded.")
    return JOBS / took


def rates_under(setup: Setup) -> list[float]:
    with running_up(setup) as client:
        return [burst(client, f"burst{number}") for number in range(BURSTS)]


def measure_rate(with_peers: bool) -> list[Figure]:
    rates = {setup: rates_under(setup) for setup in SETUPS}
    notes = [f"{setup}: {', '.join(f'{rate:.0f}' for rate in each)} jobs/s" for setup, each in rates.items()]
    rate = statistics.median(rates[SETUPS[0]][-JUDGED:])
    ours, theirs, met = f"{rate:.0f} jobs/s", "Slurm was left out", None
    if with_peers:
        with running_slurm(SLOTS) as slurm:
            queued, array = JOBS / slurm.seconds_for_queued_jobs(JOBS), JOBS / slurm.seconds_for_array(JOBS)
        peer = max(queued, array)
        ours, theirs, met = f"{ours}, {rate / peer:.1f} times", f"Slurm {peer:.0f} jobs/s", rate >= TARGET * peer
        notes.append(f"Slurm: {queued:.0f} jobs/s as separate jobs, {array:.0f} as an array")
    return [Figure(f"{JOBS} of /bin/true on {SLOTS} slots", ours, theirs, f"{TARGET} times", met, notes)]


def delays(read_clock: Callable[[str], str]) -> list[float]:
    """Milliseconds from before each request until its process reads the clock, in rising order."""
    found = []
    for number in range(STARTS):
        time.sleep(IDLE)
        began = time.time_ns()
        found.append((int(read_clock(f"clock-{number}")) - began) / 1e6)
    return sorted(found)


def delays_under(setup: Setup) -> list[float]:
    def read_clock(name: str) -> str:
        client.apply(job(name, READ_CLOCK))
        time.sleep(IDLE)  # asking for the result would take cpu from the start
        client.wait(name, WAIT_TIMEOUT)
        return b"".join(output.data for output in client.logs(name)).decode()

    with running_up(setup) as client:
        for number in range(WARMING):
            client.wait(str(client.apply(job(f"warming-{number}", READ_CLOCK)).uid), WAIT_TIMEOUT)
        return delays(read_clock)


def measure_delay(with_peers: bool) -> list[Figure]:
    found = {str(setup): delays_under(setup) for setup in SETUPS}
    delay, theirs, met = statistics.median(found[str(SETUPS[0])]), "srun was left out", None
    if with_peers:
        with running_slurm(SLOTS) as slurm:
            for _ in range(WARMING):
                slurm.run("srun", *READ_CLOCK)
            found["srun"] = delays(lambda _: slurm.run("srun", *READ_CLOCK))
        peer = statistics.median(found["srun"])
        theirs, met = f"srun {peer:.1f} ms", delay < peer
    notes = [
        f"{name}: median {statistics.median(each):.1f} ms, worst {each[-1]:.1f} ms" for name, each in found.items()
    ]
    return [Figure("API request to process start", f"{delay:.1f} ms", theirs, "median below srun's", met, notes)]

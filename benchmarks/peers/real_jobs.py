"""Real processes under `paceline up`, beside HyperQueue, Slurm and xargs: their rate, and the delay to start one.

For another size than the usual: `python -m benchmarks.peers.real_jobs real-jobs 500`, or `start-delay 5`.
"""

import argparse
import itertools
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.kafka_cell import WAIT_TIMEOUT
from benchmarks.peers.figure import Figure, require
from benchmarks.peers.hyperqueue_peer import running_hyperqueue
from benchmarks.peers.slurm import running_slurm
from paceline.client import Client
from paceline.local.folder import DataFolder
from paceline.processors.core.engine import warm_up
from tests.support.cluster import Cluster
from tests.support.kafka import running_broker

TASKS, SLOTS = 5000, 64
ROUNDS = 3
WARMING_SHARE = SLURMS_SHARE = 5  # a fifth of the tasks
TARGET = 2  # times HyperQueue
STARTS = 30
WARMING = 200  # untimed starts, since a new broker runs on an interpreter until Java has compiled it
IDLE = 0.1  # seconds before each start
READ_CLOCK = ["date", "+%s%N"]
BUSES = {"on the embedded log": False, "on Kafka": True}
SHAPES = {"as one job": False, "as a job each": True}

Timer = Callable[[int, int], float]  # the seconds that some tasks of /bin/true take, in some jobs


class Paceline:
    """One node with default settings, and a user whose tasks are confined."""

    def __init__(self, client: Client, env: dict[str, str]) -> None:
        self._client, self._env = client, env
        self._numbers = itertools.count()

    def seconds_for(self, tasks: int, jobs: int) -> float:
        """From before the request until the API shows that all have ended."""
        client, batch = self._client, [self._job(["/bin/true"], instances=tasks // jobs) for _ in range(jobs)]
        began = time.perf_counter()
        client.send({"apply": job} for job in batch)
        client.wait(batch[-1]["name"], WAIT_TIMEOUT)
        while any(client.status().jobs.values()):
            require(time.perf_counter() - began < WAIT_TIMEOUT, "Some jobs never ended.")
            time.sleep(0.01)
        took = time.perf_counter() - began
        succeeded = {job.name for job in client.jobs(states=("succeeded",))}
        require(all(job["name"] in succeeded for job in batch), "Not every job succeeded.")
        return took

    def delay(self, command: list[str], new_process: bool) -> int:
        """Nanoseconds from before the request until the time that the command prints."""
        began = time.time_ns()
        if new_process:
            run = [Path(sys.executable).with_name("paceline"), "run", "--cpu", "1", "--", *command]
            return int(subprocess.check_output(run, env=self._env, timeout=WAIT_TIMEOUT)) - began
        return int(self.output_of(command, pause=0.05)) - began  # asking at once would take cpu from the start

    def output_of(self, command: list[str], pause: float = 0.0) -> bytes:
        job = self._job(command)
        self._client.apply(job)
        time.sleep(pause)
        self._client.wait(job["name"], WAIT_TIMEOUT)
        return b"".join(output.data for output in self._client.logs(job["name"]))

    def _job(self, command: list[str], instances: int = 1) -> dict[str, Any]:
        name = f"job-{next(self._numbers)}"
        return {"kind": "Job", "name": name, "command": command, "instances": instances, "resources": {"cpu": 1}}


@contextmanager
def running_up(on_kafka: bool) -> Iterator[Paceline]:
    with (
        running_broker() if on_kafka else nullcontext() as broker,
        tempfile.TemporaryDirectory() as root,
        Cluster(Path(root), broker, f"benchmark-{secrets.token_hex(6)}") as cluster,
    ):
        server = cluster.up("--cpu", str(SLOTS), "--memory", "64Gi")
        with Client(server.url, DataFolder(server.data).read_token()) as admin:
            token = admin.create_token("user").token
        with Client(server.url, token) as client:
            paceline = Paceline(client, cluster.env | {"PACELINE_DATA": str(server.data), "PACELINE_TOKEN": token})
            require(paceline.output_of(["id", "-un"]) == b"paceline-user\n", "The user's tasks are not confined.")
            yield paceline


def seconds_for_xargs(tasks: int, _jobs: int) -> float:
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        command = ["xargs", f"-P{SLOTS}", "-n1", "/bin/true"]
        subprocess.run(command, input=b"x\n" * tasks, stdout=output, stderr=output, check=True)
        return time.perf_counter() - began


def rates(timers: dict[str, Timer], tasks: int, rounds: int) -> dict[tuple[str, str], list[float]]:
    """Tasks a second, by system and shape. The systems take turns, so that the machine's moods fall on all alike."""
    found: dict[tuple[str, str], list[float]] = {}
    for count in (max(tasks // WARMING_SHARE, 1), *[tasks] * rounds):
        for (shape, job_each), (name, timer) in itertools.product(SHAPES.items(), timers.items()):
            found.setdefault((name, shape), []).append(count / timer(count, count if job_each else 1))
    return {key: each[1:] for key, each in found.items()}


def measure_rate(with_peers: bool, tasks: int = TASKS) -> list[Figure]:
    with ExitStack() as stack:
        timers: dict[str, Timer] = {bus: stack.enter_context(running_up(BUSES[bus])).seconds_for for bus in BUSES}
        if with_peers:
            timers["HyperQueue"] = stack.enter_context(running_hyperqueue(SLOTS)).seconds_for
        found = rates(timers, tasks, ROUNDS)
    if with_peers:
        found |= rates({"xargs": seconds_for_xargs}, tasks, 1)
        with running_slurm(SLOTS) as slurm:
            found |= rates({"Slurm": slurm.seconds_for}, max(tasks // SLURMS_SHARE, 1), 1)
    figures = []
    for shape, bus in itertools.product(SHAPES, BUSES):
        rate = statistics.median(found[bus, shape])
        ours, theirs, met = f"{rate:.0f} tasks/s", "HyperQueue was left out", None
        if with_peers:
            peer = statistics.median(found["HyperQueue", shape])
            ours, theirs, met = f"{ours}, {rate / peer:.1f} times", f"HyperQueue {peer:.0f}", rate >= TARGET * peer
        shown = (
            [bus] if BUSES[bus] else [name for name, its_shape in found if its_shape == shape and not BUSES.get(name)]
        )
        notes = [f"{name}: {', '.join(f'{each:.0f}' for each in found[name, shape])} tasks/s" for name in shown]
        figures.append(Figure(f"{tasks} of /bin/true {shape}, {bus}", ours, theirs, f"{TARGET} times", met, notes))
    return figures


def delays(delay: Callable[[], int], starts: int) -> list[float]:
    """Milliseconds, in rising order."""
    found = []
    for _ in range(starts):
        time.sleep(IDLE)
        found.append(delay() / 1e6)
    return sorted(found)


def measure_delay(with_peers: bool, starts: int = STARTS) -> list[Figure]:
    systems: dict[str, Callable[[], Any]] = {bus: partial(running_up, on_kafka) for bus, on_kafka in BUSES.items()}
    if with_peers:
        systems |= {"HyperQueue": partial(running_hyperqueue, SLOTS), "srun": partial(running_slurm, SLOTS)}
    new: dict[str, list[float]] = {}
    resident: dict[str, list[float]] = {}
    for name, running in systems.items():
        with running() as system:
            has_library = name != "srun"
            for _ in range(WARMING * starts // STARTS):
                system.delay(READ_CLOCK, not has_library)
            new[name] = delays(partial(system.delay, READ_CLOCK, True), starts)
            if has_library:
                resident[name] = delays(partial(system.delay, READ_CLOCK, False), starts)
    return [_delay_figure("a new client process", new), _delay_figure("a client that is running", resident)]


def _delay_figure(client: str, found: dict[str, list[float]]) -> Figure:
    """Paceline's slower bus, beside the quickest peer."""
    medians = {name: statistics.median(each) for name, each in found.items()}
    delay, theirs, met = max(medians[bus] for bus in BUSES), "the peers were left out", None
    if peers := medians.keys() - BUSES.keys():
        best = min(peers, key=medians.__getitem__)
        theirs, met = f"{best} {medians[best]:.1f} ms", delay < medians[best]
    notes = [f"{name}: median {medians[name]:.1f} ms, worst {each[-1]:.1f} ms" for name, each in found.items()]
    return Figure(f"From {client} to the task's start", f"{delay:.1f} ms", theirs, "below the peer", met, notes)


def main() -> None:
    rows = {"real-jobs": measure_rate, "start-delay": measure_delay}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers.real_jobs", description=__doc__)
    parser.add_argument("row", choices=rows)
    parser.add_argument("size", type=int, help="how many tasks, or timed starts")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    flags = parser.parse_args()
    warm_up()  # or the first server would have to compile the kernels
    for figure in rows[flags.row](not flags.alone, flags.size):
        print(f"{figure.work}: {figure.paceline}; {figure.peer}", *figure.notes, sep="\n  ")


if __name__ == "__main__":
    main()

"""`paceline get jobs` as a whole process, beside `kubectl get pods` on as many pods, and an idle Python."""

import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from benchmarks.peers.figure import Figure, require
from paceline import Client
from tests.support.cluster import Cluster
from tests.support.kubernetes import ApiServer, local_api_server, program

JOBS = (300, 5000)
TURNS = 9
TARGET = 300  # milliseconds


def timed(command: list[str], env: dict[str, str], on_terminal: bool, least_lines: int) -> float:
    """Seconds from before the fork until it has exited and all its output is read."""
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    began, lines = time.perf_counter(), 0
    process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    with suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(reader, 1 << 16):
            lines += chunk.count(b"\n")
    complaint, status = process.communicate()[1].decode(), process.returncode
    took = time.perf_counter() - began
    os.close(reader)
    ending = f"exited with {status} after {lines} lines. {complaint}"
    require(not status and lines >= least_lines, f"{' '.join(command)} {ending}")
    return took


def add_work(client: Client, kubernetes: ApiServer | None, numbers: range) -> None:
    """Jobs and pods that no node fits, so that both servers are idle while they are asked."""
    job = {"kind": "Job", "command": ["true"], "resources": {"cpu": 64, "memory": "1Gi"}}
    client.send({"apply": job | {"name": f"work-{number}"}} for number in numbers)
    if kubernetes:
        spec = {"containers": [{"name": "main", "image": "none", "resources": {"requests": job["resources"]}}]}
        pods = ({"metadata": {"name": f"work-{number}"}, "spec": spec} for number in numbers)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pod: kubernetes.call("POST", "/api/v1/namespaces/default/pods", pod), pods))


def compare(commands: dict[str, list[str]], env: dict[str, str], jobs: int, on_terminal: bool) -> dict[str, float]:
    """Median milliseconds. The commands take turns, after one turn that warms their caches."""
    turns = [
        {name: timed(command, env, on_terminal, 0 if name == "python" else jobs) for name, command in commands.items()}
        for _ in range(1 + TURNS)
    ][1:]
    return {name: 1000 * statistics.median(turn[name] for turn in turns) for name in commands}


def figure(commands: dict[str, list[str]], env: dict[str, str], jobs: int) -> Figure:
    """The slower of a pipe and a terminal is judged."""
    found = {"a pipe": compare(commands, env, jobs, False), "a terminal": compare(commands, env, jobs, True)}
    notes = [f"to {to}: " + ", ".join(f"{name} {ms:.0f} ms" for name, ms in each.items()) for to, each in found.items()]
    slower = max(found.values(), key=lambda each: each["paceline"])
    theirs = f"kubectl {slower['kubectl']:.0f} ms" if "kubectl" in slower else "kubectl was left out"
    ours, met = f"{slower['paceline']:.0f} ms", slower["paceline"] < TARGET
    return Figure(f"get jobs, of {jobs:,}", ours, theirs, f"under {TARGET} ms", met, notes)


def measure(with_peers: bool) -> list[Figure]:
    commands = {"paceline": [str(Path(sys.executable).with_name("paceline")), "get", "jobs"]}
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kubernetes = stack.enter_context(local_api_server()) if with_peers else None
        if kubernetes:
            place = [f"--kubeconfig={kubernetes.admin_kubeconfig}", f"--cache-dir={root / 'kubectl'}"]
            commands["kubectl"] = [program("kubectl"), *place, "get", "pods"]
        commands["python"] = [sys.executable, "-c", "pass"]
        cluster = stack.enter_context(Cluster(root, None, "paceline"))
        data = cluster.up().data
        client = stack.enter_context(Client(data=data))
        env = cluster.env | {"PACELINE_DATA": str(data), "TERM": "xterm", "COLUMNS": "120"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        figures = []
        for have, jobs in pairwise((0, *JOBS)):
            add_work(client, kubernetes, range(have, jobs))
            figures.append(figure(commands, env, jobs))
    return figures

"""`paceline get jobs` as a whole process, beside `kubectl get pods` on as many pods, and a Python that does nothing.

python -m benchmarks.command_line [--jobs 10 300 5000] [--runs 15] [--no-kubectl]
"""

import argparse
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.measuring import describe_machine
from paceline import Client
from paceline.cli.output import print_table
from tests.support.cluster import Cluster
from tests.support.kubernetes import ApiServer, KubernetesMissingError, local_api_server, program

TARGET = 0.3


def timed(command: list[str], env: dict[str, str], on_terminal: bool, least_lines: int) -> tuple[float, float]:
    """Seconds from before the fork until it has exited and all its output is read; and its own cpu seconds."""
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    began, lines = time.perf_counter(), 0
    process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=writer)
    os.close(writer)
    with suppress(OSError):  # Linux ends a terminal's output with EIO
        while chunk := os.read(reader, 1 << 16):
            lines += chunk.count(b"\n")
    _, status, usage = os.wait4(process.pid, 0)
    took = time.perf_counter() - began
    os.close(reader)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode or lines < least_lines:
        sys.exit(f"{' '.join(command)} exited with {process.returncode} after {lines} lines.")
    return took, usage.ru_utime + usage.ru_stime


def add_work(client: Client, kubernetes: ApiServer | None, numbers: range) -> None:
    """Jobs and pods that no node fits, so that both servers are idle while they are asked."""
    job = {"kind": "Job", "command": ["true"], "resources": {"cpu": 64, "memory": "1Gi"}}
    client.send({"apply": job | {"name": f"work-{number}"}} for number in numbers)
    if kubernetes:
        spec = {"containers": [{"name": "main", "image": "none", "resources": {"requests": job["resources"]}}]}
        pods = ({"metadata": {"name": f"work-{number}"}, "spec": spec} for number in numbers)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda pod: kubernetes.call("POST", "/api/v1/namespaces/default/pods", pod), pods))


def compare(commands: dict[str, list[str]], env: dict[str, str], jobs: int, runs: int, terminal: bool) -> list[str]:
    """The commands take turns, after one turn that warms their caches."""
    turns = [
        {name: timed(command, env, terminal, 0 if name == "python" else jobs) for name, command in commands.items()}
        for _ in range(1 + runs)
    ][1:]
    wall, cpu = ({name: statistics.median(turn[name][at] for turn in turns) for name in commands} for at in (0, 1))
    figures = [f"{wall[name] * 1000:.0f} ms ({cpu[name] * 1000:.0f} cpu)" for name in commands]
    return [str(jobs), "terminal" if terminal else "pipe", *figures, "met" if wall["paceline"] < TARGET else "missed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[10, 300, 5000])
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--no-kubectl", action="store_true")
    flags = parser.parse_args()
    commands = {"paceline": [str(Path(sys.executable).with_name("paceline")), "get", "jobs"]}
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        kubernetes = None
        if not flags.no_kubectl:
            try:
                kubernetes = stack.enter_context(local_api_server())
                place = [f"--kubeconfig={kubernetes.admin_kubeconfig}", f"--cache-dir={root / 'kubectl'}"]
                commands["kubectl"] = [program("kubectl"), *place, "get", "pods"]
            except KubernetesMissingError as missing:
                sys.exit(f"{missing}\nOr give --no-kubectl.")
        commands["python"] = [sys.executable, "-c", "pass"]
        cluster = stack.enter_context(Cluster(root, None, "paceline"))
        data = cluster.up().data
        client = stack.enter_context(Client(data=data))
        env = cluster.env | {"PACELINE_DATA": str(data), "TERM": "xterm", "COLUMNS": "120"}
        env.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        rows, have = [], 0
        for jobs in sorted(flags.jobs):
            add_work(client, kubernetes, range(have, jobs))
            have = jobs
            rows += [compare(commands, env, jobs, flags.runs, terminal) for terminal in (False, True)]
    print_table(["jobs", "output", *commands, f"under {TARGET * 1000:.0f} ms"], rows)
    print(f"Medians of {flags.runs}. {describe_machine()}")


if __name__ == "__main__":
    main()

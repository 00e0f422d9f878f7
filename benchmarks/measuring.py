"""What the benchmarks of the core share. Every time is CPU time, so that other work on the machine matters little."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numba
import psutil

from paceline.cli.output import print_table
from paceline.events.decisions import Decision
from paceline.events.errors import PacelineError
from paceline.events.inputs import Input, InputEvent
from paceline.events.principals import ADMIN
from paceline.processors.core.engine import Core, warm_up
from paceline.projections.state import State
from paceline.projections.state.history_lookup import HistoryLookup


class Driver:
    """A core, fed one round at a time."""

    def __init__(self) -> None:
        self.state = State()
        self.core = Core(self.state)
        self.took = 0.0  # by the last round

    def decide(self, now: int, events: Sequence[InputEvent]) -> list[Decision]:
        inputs, began = [Input(event, ADMIN.name) for event in events], time.process_time()
        decisions = self.core.decide(self.state.cell.seq + 1, now, inputs, HistoryLookup())
        self.state.take_changes()
        self.core.next_wake()
        self.took = time.process_time() - began
        return decisions


class Finished(NamedTuple):
    output: bytes
    seconds: float
    peak_bytes: int


def run_paceline(*arguments: str, given: bytes = b"") -> Finished:
    """The whole command in a process of its own, start-up included."""
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        command = [sys.executable, "-m", "paceline", *arguments]
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            sys.exit(f"paceline {arguments[0]} failed: {stderr.read().decode()}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(stdout.read(), usage.ru_utime + usage.ru_stime, peak)


def run_simulate(scenario: dict[str, Any]) -> Finished:
    return run_paceline("simulate", "--json", "-", given=json.dumps(scenario).encode())


def find_file(folder: Path, pattern: str) -> str:
    found = sorted(folder.glob(pattern))
    if not found:
        sys.exit(f"{folder} has no file like {pattern}.")
    return str(found[0])


def describe_machine() -> str:
    about = Path("/proc/cpuinfo")
    lines = about.read_text().splitlines() if about.exists() else []
    model = next(
        (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine()
    )
    return (
        f"{model}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"load {os.getloadavg()[0]:.1f}; Python {platform.python_version()}, Numba {numba.__version__}"
    )


def report(headers: list[str], measure: Callable[[], list[list[Any]]]) -> None:
    """Compile the kernels, which is no part of any figure, then measure and print."""
    warm_up()
    try:
        print_table(headers, measure())
    except PacelineError as error:
        sys.exit(str(error))
    print(describe_machine())

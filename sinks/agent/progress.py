"""Reads the fraction done that training runs write to PACELINE_PROGRESS, and reports it."""

import asyncio
import math
import os
import stat
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from paceline.events.inputs import ProgressReported
from paceline.sinks.agent.runs import NodeRuns
from paceline.sinks.common.run_folders import parse_folder_name
from paceline.sinks.supervisor.records import PROGRESS, RUNS

REPORT_INTERVAL = 10.0  # seconds between two reports of one run
_POLL = 0.5  # the core dates a report by its arrival, so a new value must not wait long
_TAIL_BYTES = 256


def read_progress(path: Path) -> float | None:
    """The last word of the file, so that a task may overwrite it or append to it. None unless that is a fraction."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return None
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - _TAIL_BYTES))
            words = (file.read(_TAIL_BYTES) or b"").split()
        fraction = float(words[1 if skipped else 0 :][-1])  # the first word of a tail may be cut
    except (OSError, ValueError, IndexError):
        return None
    return fraction if 0 <= fraction <= 1 else None


class ProgressWatch:
    """Any worker may be the one that writes, so it reads them all. A value is reported only once."""

    def __init__(self, agent_folder: Path) -> None:
        self._runs_folder = agent_folder / RUNS
        self._reported: dict[str, tuple[float, float]] = {}  # by run folder: the fraction, and when

    async def run(self, runs: NodeRuns, report: Callable[[ProgressReported], Awaitable[object]]) -> None:
        while True:
            await asyncio.sleep(_POLL)
            if news := self.poll(runs.members.folders & runs.supervisor.live, time.monotonic()):
                await report(news)

    def poll(self, folders: set[str], now: float) -> ProgressReported | None:
        self._reported = {name: last for name, last in self._reported.items() if name in folders}
        runs, fractions = [], []
        for name in sorted(folders):
            last, when = self._reported.get(name, (None, -math.inf))
            fraction = read_progress(self._runs_folder / name / PROGRESS) if now - when >= REPORT_INTERVAL else None
            if fraction is not None and fraction != last:
                self._reported[name] = fraction, now
                runs.append(parse_folder_name(name)[1])
                fractions.append(fraction)
        return ProgressReported(runs=runs, fractions=fractions) if runs else None

"""A run's folder on disk, and what the agent and the keeper say to each other.

Making the folder claims the run: whoever finds it already there must not start it. An agent may
meet the keeper and the folders of an earlier release, so these formats only ever gain keys.
"""

import json
from pathlib import Path
from typing import Literal, TypedDict

PROTOCOL = 1
SOCKET = "keeper.sock"
RUNS = "runs"
STARTED = "started"
ENDED = "ended"
WORK = "work"
MARKER = "PACELINE_RUN_DIR"  # the variable by which a process that has left its tree is still known


class Start(TypedDict):
    """Start a run, unless it was ever claimed. `folder` is its name under RUNS; no `workdir` means its WORK."""

    op: Literal["start"]
    folder: str
    command: list[str]
    env: dict[str, str]
    workdir: str | None
    log_size: int


class Stop(TypedDict):
    """Stop a run, or see to it that it never starts. `grace` is in seconds."""

    op: Literal["stop"]
    folder: str
    grace: float


class Watch(TypedDict):
    """Say how a run ended, if it has."""

    op: Literal["watch"]
    folder: str


class Sync(TypedDict):
    """Answer once all earlier requests are carried out."""

    op: Literal["sync"]


Request = Start | Stop | Watch | Sync


class Started(TypedDict):
    """Tells a run's main process from any other that has had, or will have, its pid."""

    pid: int
    ticks: int
    boot: str
    marker: str


class Ended(TypedDict):
    """A run's result, in the terms of RunsExited."""

    cause: str
    exit_code: int
    message: str


def without_exit(cause: str, message: str) -> Ended:
    return Ended(cause=cause, exit_code=-1, message=message)


def write_record(path: Path, record: Started | Ended) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(json.dumps(record).encode())
    draft.replace(path)


def read_started(folder: Path) -> Started | None:
    try:
        record: Started = json.loads((folder / STARTED).read_bytes())
    except (OSError, ValueError):
        return None
    return record


def read_ended(folder: Path) -> Ended | None:
    """None too for a record that a power failure left empty."""
    try:
        record: Ended = json.loads((folder / ENDED).read_bytes())
    except (OSError, ValueError):
        return None
    return record

"""Where volumes are on a node. Nothing but an order to erase one ever removes it."""

import asyncio
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import quote

import structlog

from paceline.events.commands import EraseVolume
from paceline.sinks.common.run_folders import ERASED, VOLUMES

_LOOK_EVERY = 1.0  # seconds

log = structlog.get_logger(__name__)


class MissingVolumes:
    """The volumes that a run was refused for. A new agent knows of none, and finds each again at its next start."""

    def __init__(self) -> None:
        self._folders: dict[int, Path] = {}
        self.on_change: Callable[[tuple[int, ...]], None] = lambda numbers: None

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(sorted(self._folders))

    def add(self, number: int, folder: Path) -> None:
        if number not in self._folders:
            log.error("a volume is missing, so its instance waits", volume=number, path=str(folder))
            self._folders[number] = folder
            self.on_change(self.numbers)

    def discard(self, numbers: Iterable[int]) -> None:
        if [self._folders.pop(number) for number in numbers if number in self._folders]:
            self.on_change(self.numbers)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            self.discard([number for number, folder in self._folders.items() if os.path.isdir(folder)])  # noqa: PTH112


def volume_folder(agent_folder: Path, cell: str, job: str, instance: int, number: int) -> Path:
    """A new journal numbers its volumes afresh, so each has its own folder. Jobs may share a name, but no id."""
    return agent_folder / VOLUMES / _part(cell) / _part(job) / f"{instance}.{number}"


def erase(agent_folder: Path, cell: str, volume: EraseVolume) -> bool:
    """Move it to where the janitor deletes it. Says whether it was there."""
    path = volume_folder(agent_folder, cell, volume.job, volume.instance, volume.id)
    try:
        if not path.exists():
            return False
        (agent_folder / ERASED).mkdir(mode=0o700, exist_ok=True)
        path.rename(agent_folder / ERASED / str(time.time_ns()))
    except OSError as error:
        log.error("cannot erase a volume", path=str(path), error=error.strerror)
        return False
    log.info("erased a volume", job=volume.job, instance=volume.instance)
    return True


def _part(name: str) -> str:
    quoted = quote(name, safe="")
    return f"%2E{quoted[1:]}" if quoted.startswith(".") else quoted

"""Where volumes are on a node. Nothing but an order to erase one ever removes it."""

import time
from pathlib import Path
from urllib.parse import quote

import structlog

from paceline.events.commands import EraseVolume

VOLUMES = "volumes"
ERASED = f"{VOLUMES}/.erased"  # beside them, since they may be on a disk of their own

log = structlog.get_logger(__name__)


def volume_folder(agent_folder: Path, cell: str, job: str, instance: int, number: int) -> Path:
    """A new journal numbers its volumes afresh, so each has its own folder."""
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

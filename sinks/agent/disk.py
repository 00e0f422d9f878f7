"""Cordons a node whose disk is full. It would otherwise fail every task at once, and so be given ever more."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

import structlog

LEAST_BYTES = 16 << 20
LEAST_FILES = 100
_LOOK_EVERY = 1.0  # seconds

log = structlog.get_logger(__name__)


def is_full(folder: Path, margin: int = 1) -> bool:
    """Some file systems count no files, or no blocks."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < margin * LEAST_BYTES
    return lacks_bytes or (disk.f_files > 0 and disk.f_favail < margin * LEAST_FILES)


async def watch_disk(folder: Path, on_change: Callable[[bool], None]) -> None:
    """The cordon is lifted only at twice the minimum free space, so that the node does not flap."""
    full = False
    while True:
        if is_full(folder, margin=2 if full else 1) != full:
            full = not full
            log.warning("the disk is full, so the node takes no new work" if full else "the disk has room again")
            on_change(full)
        await asyncio.sleep(_LOOK_EVERY)

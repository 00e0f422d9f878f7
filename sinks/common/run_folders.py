"""The names in a sink's folder. Run numbers start again in a new journal, so a run's name holds the cell id too."""

from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from paceline.sinks.supervisor.records import RUNS

VOLUMES = "volumes"
ERASED = f"{VOLUMES}/.erased"  # among the volumes, since those may be on a disk of their own


def folder_name(cell: str, run: int) -> str:
    return f"{_quoted(cell)}.{run}"


def parse_folder_name(name: str) -> tuple[str, int]:
    cell, _, run = name.rpartition(".")
    return unquote(cell), int(run)


@lru_cache(maxsize=8)
def _quoted(cell: str) -> str:
    return quote(cell, safe="")


def run_folder(agent_folder: Path, cell: str, run: int) -> Path:
    return agent_folder / RUNS / folder_name(cell, run)

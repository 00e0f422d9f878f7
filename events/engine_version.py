"""Which code decided a round. Only the very same code can be expected to decide it the same way again."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

# The core and all that it imports.
SOURCES = (
    "processors/core/**/*.py",
    *(f"projections/{name}.py" for name in ("evolve", "history", "recall", "recent_use", "state", "views")),
    *(f"events/{name}.py" for name in ("decisions", "errors", "fields", "inputs", "limits", "specs", "units")),
)


def engine_files(package: Path) -> list[Path]:
    return [file for pattern in SOURCES for file in sorted(package.glob(pattern))]


def source_digest(package: Path) -> str:
    digest = hashlib.sha256()
    for file in engine_files(package):
        digest.update(file.relative_to(package).as_posix().encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:12]


@cache
def engine_version() -> str:
    """As in `0.1.0+3fa9c1d27e04`."""
    return f"{version('paceline')}+{source_digest(Path(__file__).parent.parent)}"

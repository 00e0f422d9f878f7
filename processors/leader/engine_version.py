"""Which code decided a round. Only the very same code can be expected to decide it the same way again."""

import hashlib
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

_IMPORT = re.compile(r"^from paceline\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def engine_files(package: Path) -> list[Path]:
    """The core and all that it imports. They are read, not imported, since the core is slow to load."""
    files = sorted(package.glob("processors/core/**/*.py"))
    seen = set(files)
    for file in files:
        for module, names in _IMPORT.findall(file.read_text(encoding="utf-8")):
            place = package.joinpath(*module.split("."))
            inside = (
                [place / f"{name}.py" for name in ("__init__", *re.findall(r"\w+", names))] if place.is_dir() else []
            )
            for imported in inside or [place.with_suffix(".py")]:
                if imported not in seen and imported.exists():
                    seen.add(imported)
                    files.append(imported)
    return sorted(files)


def source_digest(package: Path) -> str:
    digest = hashlib.sha256()
    for file in engine_files(package):
        digest.update(file.relative_to(package).as_posix().encode() + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:12]


@cache
def engine_version() -> str:
    """As in `0.1.0+3fa9c1d27e04`."""
    return f"{version('paceline')}+{source_digest(Path(__file__).parent.parent)}"

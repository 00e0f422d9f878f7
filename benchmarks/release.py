"""The last release, as a peer. Its source comes from this checkout's git history, and uses the same libraries."""

import subprocess
import sys
import tarfile
from io import BytesIO
from pathlib import Path

RELEASE = "da7dfc0"
ROOT = Path(__file__).parents[1]


def released_python() -> list[str]:
    """The start of a command for a Python that imports the release. Its kernels are compiled already."""
    folder = ROOT / ".cache" / RELEASE  # kept, so that its kernels are compiled only once
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
        with tarfile.open(fileobj=BytesIO(archive)) as source:
            source.extractall(folder, filter="data")
    python = ["env", f"PYTHONPATH={folder}", sys.executable, "-P"]
    subprocess.run([*python, "-c", "from paceline.processors.core.engine import warm_up; warm_up()"], check=True)
    return python

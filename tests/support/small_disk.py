import errno
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.missing import fail_in_ci_else_skip


class SmallDisk:
    def __init__(self, path: Path) -> None:
        self.path = path

    def fill(self) -> None:
        assert os.path.ismount(self.path)
        with (self.path / "filler").open("ab", buffering=0) as filler, pytest.raises(OSError) as refusal:  # noqa: PT011, PT012
            while True:
                filler.write(bytes(1 << 20))
        assert refusal.value.errno == errno.ENOSPC

    def free(self) -> None:
        (self.path / "filler").unlink()


@pytest.fixture
def disk(tmp_path: Path) -> Iterator[SmallDisk]:
    """A file system in memory, small enough to fill."""
    (path := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", path], capture_output=True).returncode:
        fail_in_ci_else_skip("this process may not mount a file system")
    try:
        yield SmallDisk(path)
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.crew import Crew
from tests.support.training import PROGRAMS, WORKER_ENV, torch_python


@pytest.fixture(scope="module")
def forker() -> Iterator["subprocess.Popen[str]"]:
    command, env = [torch_python(), PROGRAMS / "forker.py"], os.environ | WORKER_ENV
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def crew(tmp_path: Path, forker: "subprocess.Popen[str]") -> Iterator[Crew]:
    with contextlib.closing(Crew(tmp_path, forker)) as empty:
        yield empty

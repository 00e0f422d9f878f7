"""Real PyTorch workers: the interpreter that runs them, and the record that they keep of their steps."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import pytest

from tests.support.cluster import lines_of

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/elastic/programs"
WORKER_ENV = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def lacking(what: str) -> NoReturn:
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"this needs {what}")


def torch_python() -> str:
    """Workers need only PyTorch and the standard library, so theirs may be another interpreter than ours."""
    if chosen := os.environ.get("PACELINE_TEST_TORCH"):
        return chosen
    if importlib.util.find_spec("torch"):
        return sys.executable
    if (cached := ROOT / ".cache/torch/bin/python").exists():
        return str(cached)
    lacking("PyTorch: install the `torch` extra, or set PACELINE_TEST_TORCH to a Python that has it")


def compile_library(source: Path, library: Path, *flags: str) -> Path:
    if not shutil.which("cc"):
        lacking("a C compiler")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-Werror", *flags, "-o", library, source], check=True)
    return library


class StepTaken(NamedTuple):
    run: int
    pid: int
    time: float
    step: int
    rank: int
    size: int
    counted: bool


class Training:
    """The folder through which one job's workers are watched and steered."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(exist_ok=True)

    def in_place(self, pace: float, epochs: int) -> dict[str, Any]:
        """The part of a manifest that runs workers which use paceline.elastic."""
        command = [torch_python(), PROGRAMS / "trainer.py", self.folder, pace, epochs]
        return _manifest(command, WORKER_ENV)

    def under_torchrun(self, pace: float) -> dict[str, Any]:
        command = [Path(torch_python()).with_name("torchrun"), PROGRAMS / "under_torchrun.py", self.folder, pace]
        preload = compile_library(PROGRAMS / "loopback.c", self.folder / "loopback.so")
        return _manifest(command, WORKER_ENV | {"LD_PRELOAD": str(preload)})

    def order(self, name: str) -> None:
        (self.folder / name).touch()

    def steps(self) -> list[StepTaken]:
        return [StepTaken(**json.loads(line)) for line in lines_of(self.folder / "steps") if line.endswith("}")]

    def group(self, size: int, since: float) -> list[StepTaken]:
        """Each rank's record of the first step after `since` that a whole group of this size took, if one has."""
        by_step: dict[int, dict[int, StepTaken]] = {}
        for taken in self.steps():
            if taken.time > since and taken.size == size and taken.counted:
                ranks = by_step.setdefault(taken.step, {})
                ranks[taken.rank] = taken
                if len(ranks) == size:
                    return [ranks[rank] for rank in range(size)]
        return []

    def result(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "result").read_text()))

    def assert_trained_as_if_undisturbed(self) -> None:
        result = self.result()
        assert result["uses"] == pytest.approx([1, 1], abs=1e-4), "the fewest and most uses of a sample in an epoch"
        assert result["loss"] < result["first_loss"] / 2
        assert result["loss"] == pytest.approx(result["plain_loss"], rel=1e-4)
        assert result["weight_gap"] < 1e-4


def _manifest(command: list[Any], env: dict[str, str]) -> dict[str, Any]:
    return {"type": "training", "resources": {"cpu": 1}, "command": list(map(str, command)), "env": env}

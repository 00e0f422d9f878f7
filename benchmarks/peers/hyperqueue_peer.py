"""HyperQueue in a network namespace with only loopback, since its server listens on every address."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.peers.figure import require

CELL = Path(__file__).with_name("hyperqueue_cell.py")


class HyperQueue:
    """The methods are those of `hyperqueue_cell.Cell`."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self._process, self._log = process, log

    def seconds_for(self, tasks: int, jobs: int) -> float:
        return float(self._ask("seconds_for", tasks, jobs))

    def delay(self, command: list[str], new_process: bool) -> int:
        return int(self._ask("delay", command, new_process))

    def _ask(self, *request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        require(answer, f"HyperQueue failed:\n{self._log.read_text()[-2000:]}")
        return json.loads(answer)


@contextmanager
def running_hyperqueue(slots: int) -> Iterator[HyperQueue]:
    require(importlib.util.find_spec("hyperqueue"), "HyperQueue is missing: pip install hyperqueue. Or give --alone.")
    unshare = ["unshare", "--net", "--uts", *(["--map-root-user"] if os.geteuid() else [])]
    with_loopback = ["sh", "-ec", 'ip link set lo up; exec "$@"', "-"]
    with tempfile.TemporaryDirectory(prefix="paceline-hyperqueue-") as folder:
        log = Path(folder, "log")
        command = [*unshare, *with_loopback, sys.executable, "-P", str(CELL), folder, str(slots)]
        pipe = subprocess.PIPE
        with (
            log.open("w") as errors,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, cwd=folder, text=True) as process,
        ):
            try:
                yield HyperQueue(process, log)
            finally:
                process.kill()

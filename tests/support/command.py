"""Runs the `paceline` command as a user would, against a real `up`."""

import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.cluster import NODE_FLAGS, PACELINE, PATIENCE

FOREVER = "sleep 120"


@dataclass(frozen=True)
class Command:
    """`paceline`, with PACELINE_DATA set."""

    data: Path
    program: tuple[str, ...] = PACELINE

    def start(self, *arguments: object, env: dict[str, str] | None = None, **popen: Any) -> subprocess.Popen[str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PACELINE_")}
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "cwd": self.data.parent}
        return subprocess.Popen(
            [*self.program, *map(str, arguments)],
            env=inherited | {"PACELINE_DATA": str(self.data), "PACELINE_RUNTIME": "none"} | (env or {}),
            text=True,
            **defaults | popen,
        )

    def __call__(
        self, *arguments: object, code: int = 0, stdin: str = "", **popen: Any
    ) -> subprocess.CompletedProcess[str]:
        """Run to the end, and check the exit code."""
        with self.start(*arguments, stdin=subprocess.PIPE, **popen) as process:
            try:
                out, err = process.communicate(stdin, timeout=PATIENCE)
            finally:
                process.kill()
        assert (process.returncode, "Traceback" in err) == (code, False), f"{out}\n{err}"
        return subprocess.CompletedProcess(arguments, code, out, err)

    def json(self, *arguments: object, code: int = 0) -> Any:
        return json.loads(self(*arguments, "--json", code=code).stdout)

    @contextmanager
    def up(self, *flags: str) -> Iterator[None]:
        node = ("--node", "box", *NODE_FLAGS, *flags)
        with self.start("up", "--port", "0", "--log-level", "warning", *node, stdout=None, stderr=None) as server:
            try:
                with self.start("status", "--wait", PATIENCE) as status:
                    while status.poll() is None and server.poll() is None:
                        time.sleep(0.05)
                    status.terminate()
                assert (server.poll(), status.returncode) == (None, 0), "the server did not get ready"
                yield
            finally:
                server.terminate()


def job(name: str, command: str = "true", **more: object) -> dict[str, Any]:
    return {"kind": "Job", "name": name, "command": command, **more}

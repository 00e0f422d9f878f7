"""A real `paceline up` that several users share, run by root or by an unprivileged user.

It runs in a mount namespace of the test's own. There the test's folder is at SITE, which no sandbox hides by itself.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from paceline import Client
from paceline.local.folder import DataFolder
from tests.support.cluster import PACELINE, PATIENCE
from tests.support.command import Command
from tests.support.missing import fail_in_ci_else_skip

SITE = Path("/usr/local/src")
UNPRIVILEGED = 54321
_CORE = Path(__file__).parents[2] / "processors/core"


class SharedNode(NamedTuple):
    """`data` and `home` are as the server sees them, and `site` is where the test finds SITE."""

    site: Path
    data: Path
    home: Path
    uid: int
    server: int  # its pid
    clients: dict[str, Client]

    def submit(self, who: str, name: str, command: str | Sequence[str], **manifest: Any) -> None:
        self.clients[who].apply({"kind": "Job", "name": name, "command": command, **manifest})

    def output(self, who: str, name: str) -> str:
        return b"".join(piece.data for piece in self.clients[who].logs(name)).decode()

    def run(self, who: str, name: str, command: str | Sequence[str], **manifest: Any) -> str:
        self.submit(who, name, command, **manifest)
        job = self.clients[who].wait(name, PATIENCE)
        assert job.state == "succeeded", (job, self.output(who, name))
        return self.output(who, name)


def require_root() -> None:
    if os.geteuid():
        fail_in_ci_else_skip("only root can try both a root agent and an unprivileged one")


@contextmanager
def shared_node(uid: int, data_name: str, *flags: str, data_in_tmp: bool = False) -> Iterator[SharedNode]:
    """The home and the secrets are open to all, as careless ones are."""
    require_root()
    with ExitStack() as stack:
        site = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        for name, text in {"home/notes": "mine", "secrets/key": "s3cret-value", "home/datasets/rows": "1 2"}.items():
            (site / name).parent.mkdir()
            (site / name).write_text(text)
        for name in ("closed", "results"):
            (site / name).mkdir(mode=0o700)
        (site / "results").chmod(0o777)
        (site / "home/shims").mkdir()
        (site / "home/shims/python3").touch(0o755)
        (site / "login").touch(0o600)
        (site / "notice").touch(0o644)
        shutil.copytree(_CORE, site / "kernels")  # Numba reads only a cache that it may write
        site.chmod(0o755)
        subprocess.run(["chown", "-R", f"{uid}:{uid}", site], check=True)
        data = (site if data_in_tmp else SITE) / data_name
        path = f"PATH={SITE}/home/shims:/usr/bin:/bin"
        server = ["env", f"HOME={SITE}/home", path, f"PACELINE_DATA={data}", *PACELINE]
        program = ("unshare", "--mount", "sh", "-ec", f'{_set_up(site, uid)} {shlex.join(server)} "$@"', "-")
        folder = DataFolder(site / data_name)
        stack.enter_context(Command(folder.path, program).up("--secrets", f"{SITE}/secrets", *flags))
        admin = stack.enter_context(Client(folder.read_url(), folder.read_token()))
        clients = {"admin": admin}
        for name in ("ana", "bob", "cat"):
            clients[name] = stack.enter_context(Client(folder.read_url(), admin.create_token(name).token))
        admin.apply({"kind": "Pool", "name": "/team", "submitters": list(clients), "managers": ["bob", "cat"]})
        yield SharedNode(site, data, SITE / "home", uid, int((folder.path / "lock").read_text()), clients)
        for job in admin.jobs(states=("pending", "running")):
            admin.cancel(job.uid)
            admin.wait(job.uid, PATIENCE)


def _set_up(site: Path, uid: int) -> str:
    """Shell that ends with the words that switch to the user. Python may be in a home that only root can enter."""
    steps = [["mount", "-n", "--bind", site, SITE], ["mount", "-n", "-t", "tmpfs", "-o", "mode=1777", "none", "/run"]]
    if uid:
        steps.append(["mount", "-n", "--bind", site / "kernels", _CORE])
        needed = {Path(path).resolve() for path in (sys.base_prefix, sys.prefix, Path(__file__).parents[2])}
        closed = {path: top for path in sorted(needed) for top in path.parents if not top.stat().st_mode & 1}
        for number, path in enumerate(closed):
            steps.append(["mount", "-n", "-oX-mount.mkdir", "--rbind", path, f"/run/{number}"])
        steps += [["mount", "-n", "-t", "tmpfs", "-o", "mode=755", "none", top] for top in set(closed.values())]
        steps += [
            ["mount", "-n", "-oX-mount.mkdir", "--move", f"/run/{number}", path] for number, path in enumerate(closed)
        ]
    steps.append(["exec", "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"])
    return "; ".join(shlex.join(map(str, step)) for step in steps)

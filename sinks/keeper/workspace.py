"""What a run finds on disk when it starts. The run's folder is the keeper's; the task owns only what is given to it."""

import os
import shutil
from pathlib import Path

from .records import ENV_FILE, OUT, SECRETS, WORK, Start, User


def furnish(folder: Path, start: Start) -> str:
    """Returns where the run's first process is to start."""
    user, secrets = start["user"], start["secrets"]
    in_container = start["container"] is not None
    _give(folder / OUT, user, in_container)
    if volume := start["volume"]:
        Path(volume).parent.mkdir(parents=True, exist_ok=True)
        _give(Path(volume), user, in_container)
    for name, value in secrets["files"].items():
        _write_secret(folder / SECRETS / name, value, user, in_container)
    if in_container:
        if secrets["env"]:
            _write(folder / ENV_FILE, "".join(f"{name}={value}\n" for name, value in secrets["env"].items()), 0o600)
        return "/"
    if start["workdir"] is not None:
        return start["workdir"]
    _give(folder / WORK, user, in_container)
    return f"{folder}/{WORK}"


def remove_secrets(folder: Path) -> None:
    shutil.rmtree(folder / SECRETS, ignore_errors=True)
    (folder / ENV_FILE).unlink(missing_ok=True)


def _give(folder: Path, user: User | None, in_container: bool) -> None:
    """An image may name any user. With none configured the agent's folder is private, so open modes expose nothing."""
    folder.mkdir(mode=0o700, exist_ok=True)
    if user:
        os.chown(folder, user["uid"], user["gid"])
    elif in_container:
        folder.chmod(0o777)


def _write_secret(path: Path, value: str, user: User | None, in_container: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    _write(path, value, 0o444 if in_container and not user else 0o400)
    if user:
        os.chown(path, user["uid"], user["gid"])


def _write(path: Path, text: str, mode: int) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(os.fsencode(text))

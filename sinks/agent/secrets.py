"""Reads a job's secrets from the node's folder, whose subfolders are the pools. No error here quotes a value."""

import codecs
import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from paceline.events.errors import PacelineError
from paceline.events.limits import MAX_TEXT
from paceline.events.specs import Secret
from paceline.sinks.supervisor.records import Secrets

MAX_SECRET_BYTES = 1024 * 1024


def resolve_secrets(folder: Path | None, pool: str, wanted: Iterable[Secret]) -> Secrets:
    found = Secrets(env={}, files={})
    for secret in wanted:
        value = _read(folder, pool, secret.name)
        if secret.env:
            found["env"][secret.env] = _as_variable(secret, value)
        if secret.path:
            found["files"][_inside(secret.path, f"the path of secret {secret.name}")] = os.fsdecode(value)
    return found


def _read(folder: Path | None, pool: str, name: str) -> bytes:
    """The secret of the nearest pool is used. A name has no '/', so it cannot reach into another pool."""
    if "/" in _inside(name, "a secret's name"):
        raise PacelineError(f"a secret's name is {name!r}, but may not hold a '/'")
    own = PurePosixPath(_inside(pool.strip("/"), "its pool") if pool != "/" else ".")
    for level in (own, *own.parents) if folder else ():
        path = Path(folder or "", level, name)
        try:
            if path.is_file():
                with path.open("rb") as file:
                    value = file.read(MAX_SECRET_BYTES + 1)
                if len(value) > MAX_SECRET_BYTES:
                    raise PacelineError(f"secret {name} is larger than {MAX_SECRET_BYTES} bytes")
                return value
        except OSError as error:
            raise PacelineError(f"cannot read secret {name} from {path}: {error.strerror}") from error
    where = f"; put it in {folder / own / name}" if folder else ": it has no secrets folder"
    raise PacelineError(f"the node has no secret {name} for pool {pool} or a pool above it{where}")


def _as_variable(secret: Secret, value: bytes) -> str:
    """Without the byte-order mark and the last line break, which an editor or `echo` adds."""
    if b"\0" in value or len(secret.env) + len(value) >= MAX_TEXT:
        raise PacelineError(f"secret {secret.name} is binary or too long for a variable; give it a path instead")
    return os.fsdecode(value.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n").removesuffix(b"\r"))


def _inside(path: str, what: str) -> str:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise PacelineError(f"{what} is {path!r}, but must be relative and without '.' or '..'")
    return path

"""Finds the cgroups that the agent may limit tasks with, and opens its folder to the `--user` of admins' jobs."""

import errno
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

import structlog

from paceline.events.errors import InputError
from paceline.sinks.supervisor.cgroups import Cgroup, new_parent
from paceline.sinks.supervisor.records import Cgroups, User

LIMITERS = ("memory", "cpu", "pids")
AGENT_LEAF = "paceline-agent"  # in version 2 a group with limited children may hold no process itself

log = structlog.get_logger(__name__)


def find_cgroups(proc: Path = Path("/proc/self")) -> Cgroups | None:
    """The agent's own cgroup, for those controllers under which it may make groups."""
    try:
        own = dict(own_groups(proc))
        legacy = {name: str(own[name]) for name in (*LIMITERS, "cpuacct") if name in own}
        if legacy or "" not in own:
            found = Cgroups(version=1, paths={name: path for name, path in legacy.items() if os.access(path, os.W_OK)})
        else:
            found = _claim_unified(own[""])
        if not found["paths"].keys() & LIMITERS:
            raise OSError(errno.EACCES, "the agent may use none of the memory, cpu and pids controllers")
        Cgroup(found).remove_abandoned()
        _try(found)
    except OSError as error:
        log.warning("tasks run without limits: the agent cannot make cgroups", cause=str(error))
        return None
    return found


def describe(cgroups: Cgroups | None) -> str:
    if cgroups is None:
        return ""
    missing = [name for name in LIMITERS if name not in cgroups["paths"]]
    return f"cgroup v{cgroups['version']}" + (f" (no {' or '.join(missing)})" if missing else "")


def own_groups(proc: Path) -> Iterator[tuple[str, Path]]:
    """By controller; version 2 has the empty name. In a container a mount may show only part of a hierarchy."""
    lines = (line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines())
    groups = {controller: Path(path) for _, controllers, path in lines for controller in controllers.split(",")}
    for line in (proc / "mountinfo").read_text().splitlines():
        place, _, source = line.partition(" - ")
        kind, *_, options = source.split()
        root, mount_point = map(_unescaped, place.split()[3:5])
        for controller in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, ()):
            group = groups.get(controller)
            if group and group.is_relative_to(root) and ".." not in group.parts:
                yield controller, mount_point / group.relative_to(root)


def _unescaped(field: str) -> Path:
    return Path(re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field))


def _claim_unified(own: Path) -> Cgroups:
    """It moves the agent into a leaf, but never another process: the group must have been delegated to it."""
    base = own.parent if own.name == AGENT_LEAF else own
    offered = (base / "cgroup.controllers").read_text().split()
    found = Cgroups(version=2, paths={name: str(base) for name in LIMITERS if name in offered})
    is_root = not (base / "cgroup.type").exists()
    if found["paths"] and base == own and not is_root:
        if set((base / "cgroup.procs").read_text().split()) != {str(os.getpid())}:
            raise OSError(errno.EBUSY, f"other processes share {base}; start the agent in a cgroup of its own")
        leaf = Cgroup(found).child(AGENT_LEAF)
        leaf.create()
        leaf.admit(os.getpid())
    if found["paths"]:
        Cgroup(found).delegate()
    return found


def _try(base: Cgroups) -> None:
    parent, lock = new_parent(Cgroup(base))
    parent.remove()
    os.close(lock)


def admit_user(folder: Path, user: User | None, passages: tuple[str, ...]) -> None:
    """Let that user, if there is one, pass through the agent's folder to `passages`, and read nothing else in it."""
    if user is None:
        folder.chmod(0o700)
        return
    for name in passages:
        (folder / name).mkdir(exist_ok=True)
    for entry in folder.iterdir():
        entry.chmod(0o711 if entry.name in passages else stat.S_IMODE(entry.stat().st_mode) & 0o700)
    folder.chmod(0o711)
    for level in folder.parents:
        if not _may_enter(level.stat(), user):
            raise InputError(
                f"Tasks are to run as user {user['uid']}, who may not enter {level}. "
                "Choose a data folder that it can reach, such as /var/lib/paceline."
            )


def refuse_open_secrets(folder: Path | None, user: User | None) -> None:
    if user and folder and folder.exists() and all(_may_enter(each.stat(), user) for each in (folder, *folder.parents)):
        raise InputError(f"Tasks of any pool could read the secrets in {folder}. Close it: chmod 700 {folder}")


def _may_enter(folder: os.stat_result, user: User) -> bool:
    if folder.st_uid == user["uid"]:
        return bool(folder.st_mode & stat.S_IXUSR)
    return bool(folder.st_mode & (stat.S_IXGRP if folder.st_gid in user["groups"] else stat.S_IXOTH))

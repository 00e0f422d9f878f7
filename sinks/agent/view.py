"""What of the machine's files a confined task sees.

With a uid of its own, file modes guard the machine, so it sees all but what is private. With the
agent's uid they guard nothing, so it sees only the system's folders, and those read-only.
"""

import contextlib
import os
import pwd
import shutil
import site
import stat
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from paceline.events.errors import InputError
from paceline.sinks.agent.config import AgentConfig
from paceline.sinks.common.run_folders import VOLUMES
from paceline.sinks.supervisor.records import HOME, OUT, RUN_NAME, RUNS, TMP, WORK, Mount, MountKind

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg", "accel", "infiniband")
_NVIDIA_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")  # these may be made only at the first use
_DEVICE_LINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
# The rest of /run is hidden, since it has the sockets of container engines, systemd and D-Bus.
_FROM_RUN = ("/run/nscd", "/run/nvidia-persistenced", "/run/opengl-driver", "/run/current-system")
_SETTINGS = ("/etc", "/opt", "/usr/local/etc")
_SETTINGS_DEPTH = 3
_TEMPORARY = ("/tmp", os.path.realpath("/var/tmp"))
_PACKAGE = Path(__file__).parents[2]


def machine_mounts(has_own_uid: bool) -> list[Mount]:
    """The mounts that do not depend on the agent's settings."""
    mounts = [_at("empty", "/run"), _at("memory", "/dev/shm"), _at("terminals", "/dev/pts")]
    resolver = Path("/etc/resolv.conf").resolve()
    if not resolver.is_relative_to("/etc"):
        mounts += _shown([resolver if resolver.parent == Path("/run") else resolver.parent])
    mounts += _shown(_FROM_RUN)
    if not has_own_uid:
        mounts += _shown(_SYSTEM)
        mounts += _shown([*(f"/dev/{name}" for name in _DEVICES), *Path("/dev").glob("nvidia*")])
        mounts += [_at("link", f"/dev/{name}", to) for name, to in _DEVICE_LINKS.items()]
        mounts += [_at("read", f"/dev/{name}", f"/dev/{name}") for name in _NVIDIA_DEVICES]
    return mounts


def agent_mounts(config: AgentConfig, has_own_uid: bool) -> list[Mount]:
    """The mounts that depend on the agent's settings. Of two with one target, the later is used."""
    closed = [] if has_own_uid else [path for top in _SETTINGS for path in _for_the_agent_only(top, _SETTINGS_DEPTH)]
    needed = [config.folder, *_python(), *config.tasks.shared] if has_own_uid else []
    return [
        *(_at("empty", level) for path in needed for level in _impassable(path.resolve())),
        *(_at("hide", path) for path in (*map(str, _homes()), *closed)),
        *_shown(_python()),
        *_shown(path for path, writable in config.tasks.shared.items() if not writable),
        *_shown((path for path, writable in config.tasks.shared.items() if writable), "write"),
        *(_at("hide", path) for path in _private(config)),
        *(_at("closed", path) for path in _private(config) if config.folder.is_relative_to(path)),
    ]


def split(mounts: list[Mount]) -> tuple[list[Mount], list[Mount]]:
    """Those that all runs can share, and those that each needs anew, since they lie in or around its own."""
    around_run_folders = [mount["target"] for mount in mounts if mount["kind"] == "closed"]
    tops = {Path(place) for place in (*_TEMPORARY, "/dev/shm", *around_run_folders)}
    own = [mount for mount in mounts if any(Path(mount["target"]).is_relative_to(top) for top in tops)]
    mount_points = [_at("folder", top) for top in tops if tops.isdisjoint(top.parents)]
    return [mount for mount in mounts if mount not in own] + mount_points, own


def folder_mounts(agent_folder: Path) -> list[Mount]:
    """Of any run's own folders."""
    folder = f"{agent_folder}/{RUNS}/{RUN_NAME}"
    mounts = [_at("write", path, path) for path in (f"{folder}/{WORK}", f"{folder}/{OUT}", f"{folder}/{HOME}")]
    return mounts + [_at("write", place, f"{folder}/{TMP}") for place in _TEMPORARY]


def optional_mounts(secrets: str | None, volume: str | None, members: Path | None) -> list[Mount]:
    mounts = [_at("read", path, path) for path in (secrets, members) if path]
    return mounts + ([_at("write", volume, os.path.realpath(volume))] if volume else [])


def workdir_mounts(workdir: str) -> list[Mount]:
    """For a task with its own uid that is to start in the machine's /tmp. Each level's mode still counts."""
    path = Path(os.path.normpath(workdir))
    tops = [Path(top, path.relative_to(top).parts[0]) for top in _TEMPORARY if Path(top) in path.parents]
    return [_at("write", top, top) for top in tops if top.is_dir() and not top.is_symlink()]


def search_path(path: str) -> str:
    """A Python in the agent's home, such as pyenv's shims, is hidden, so the agent's own takes its place in PATH."""
    folders, homes = path.split(":"), _homes()
    found = shutil.which("python3", path=path)
    if found and not homes.isdisjoint(Path(found).parent.resolve().parents):
        own = str(Path(sys.executable).parent)
        folders = [own if Path(folder) == Path(found).parent else folder for folder in folders]
    return ":".join(folders)


def in_order(mounts: Iterable[Mount]) -> list[Mount]:
    """One mount for each target, with parents before their children."""
    return sorted({mount["target"]: mount for mount in mounts}.values(), key=lambda mount: mount["target"].split("/"))


def check_shared(config: AgentConfig) -> None:
    """A task that can rename a folder above a private one would uncover it for the next task."""
    for path, writable in config.tasks.shared.items():
        shared = path.resolve()
        for private in _private(config):
            if shared.is_relative_to(private):
                raise InputError(f"--share is {path}, but no user's job may see {private}. Share another folder.")
        for guarded in (*_private(config), *_homes(), *(each.resolve() for each in _python())) if writable else ():
            if guarded.is_relative_to(shared):
                raise InputError(
                    f"--share is {path}:rw, which would let users' jobs change {guarded}. "
                    "Share it read-only, or share a folder beside that."
                )
        if shared == Path("/"):
            raise InputError("--share is /, but takes the folders that jobs need, such as /data.")


def _private(config: AgentConfig) -> list[Path]:
    """`volumes`, or any other part of a private folder, may be a link to another disk."""
    named = [config.folder, *config.private, *filter(None, [config.tasks.secrets])]
    parts = [part for folder in config.private for part in folder.glob("*") if part.is_symlink()]
    paths = {path.resolve() for path in (*named, *parts, config.folder / VOLUMES, config.folder / RUNS)}
    return [path for path in paths if paths.isdisjoint(path.parents)]


def _impassable(path: Path) -> list[Path]:
    """The topmost folder above it that another uid cannot pass through. Hiding that folder costs a task nothing."""
    return [level for level in path.parents if level.exists() and not level.stat().st_mode & stat.S_IXOTH][-1:]


def _homes() -> set[Path]:
    """A service's account may have / or /usr/sbin for a home."""
    homes = [os.environ.get("HOME", "/")]
    with contextlib.suppress(KeyError):
        homes.append(pwd.getpwuid(os.geteuid()).pw_dir)
    system = {Path(folder).resolve() for folder in ("/", "/dev", os.devnull, *_SYSTEM, "/usr/bin", "/usr/sbin")}
    return {Path(home).resolve() for home in homes if Path(home).is_absolute()} - system


def _python() -> set[Path]:
    """The programs and libraries of the Python that runs the agent, wherever it is installed, and Paceline."""
    prefixes = (sys.prefix, sys.base_prefix)
    parts = {Path(prefix, name) for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")}
    packages = {Path(folder) for folder in sys.path if folder.endswith("-packages")} - {Path(site.USER_SITE or "")}
    linked = {part.resolve() for part in _PACKAGE.iterdir() if part.is_symlink()}  # in a checkout
    paths = {*parts, *packages, _PACKAGE, *linked}
    return {path for path in paths if paths.isdisjoint(path.parents) and not path.is_relative_to("/usr")}


def _for_the_agent_only(folder: str, depth: int) -> Iterator[str]:
    """What the agent's user may read there, and other users may not, such as a file with its Kafka login."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                continue
            is_public = entry.stat().st_mode & stat.S_IROTH and not stat.S_ISSOCK(entry.stat().st_mode)
            if not is_public and os.access(entry.path, os.R_OK):
                yield entry.path
            elif depth > 1 and entry.is_dir():
                yield from _for_the_agent_only(entry.path, depth - 1)


def _shown(paths: Iterable[str | Path], kind: MountKind = "read") -> Iterator[Mount]:
    for path in filter(os.path.exists, paths):
        real = os.path.realpath(path)
        yield _at(kind, real, real)
        if real != str(path):
            yield _at("link", path, real)


def _at(kind: MountKind, target: str | Path, source: str | Path = "") -> Mount:
    return Mount(kind=kind, source=str(source), target=str(target))

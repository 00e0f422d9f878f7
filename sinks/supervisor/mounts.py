"""Builds the file tree that a confined task sees, in a mount namespace that has no other process yet."""

import contextlib
import os
import stat
from pathlib import Path

from . import linux
from .records import Mount, Sandbox, parse_mounts

_OWN_FILES = "/run/paceline"
_OLD_ROOT = "/.machine"
_MODES = {"empty": "0755", "closed": "0111", "hide": "0111", "memory": "1777"}


class NameFile:
    """A copy of /etc/passwd or /etc/group, which is read-only but for this object."""

    def __init__(self, name: str) -> None:
        original, own = Path("/etc", name).resolve(), f"{_OWN_FILES}/{name}"
        self._rest, self._line = original.read_bytes(), ""
        os.mknod(own, 0o644)
        writable, shown = linux.copy_tree(own, 0), linux.copy_tree(own, linux.READ_ONLY)
        self.file = os.open(f"/proc/self/fd/{writable}", os.O_WRONLY)
        linux.attach_tree(shown, str(original))
        os.close(writable)
        os.close(shown)

    def put_first(self, line: str) -> None:
        """The first line for a number is the one that counts."""
        if line != self._line:
            os.ftruncate(self.file, os.pwrite(self.file, f"{line}\n".encode() + self._rest, 0))
            self._line = line


def build_for_one_run(sandbox: Sandbox, run_mounts: list[Mount]) -> None:
    linux.keep_mounts_from_the_machine()
    for name_file in build(sandbox, parse_mounts(sandbox["mounts"]) + run_mounts).values():
        os.close(name_file.file)


def build(sandbox: Sandbox, mounts: list[Mount]) -> dict[str, NameFile]:
    trees = copy_sources(mounts)
    from_nothing = sandbox["user_namespace"]
    if from_nothing:
        _change_to_empty_root()
    _make_folder("/proc")
    # The kernel lets a user namespace mount this only while the machine's own is still attached.
    linux.mount("proc", "/proc", linux.NO_SUID_OR_DEVICES | linux.NO_SUID_OR_PROGRAMS)
    covers = place(mounts, trees)
    _make_folder(_OWN_FILES)
    name_files = {name: NameFile(name) for name in sandbox["names"] if os.path.exists(f"/etc/{name}")}
    for name, name_file in name_files.items():
        name_file.put_first(sandbox["names"][name])
    if from_nothing:
        linux.unmount(_OLD_ROOT)
        os.rmdir(_OLD_ROOT)
        covers.append("/")
    os.chdir("/")
    seal(sorted(covers, key="/run".__eq__))
    return name_files


def copy_sources(mounts: list[Mount]) -> list[int | None]:
    """Call it while the machine's files are still in view."""
    return [_copy(mount) for mount in mounts]


def place(mounts: list[Mount], trees: list[int | None]) -> list[str]:
    """Returns the covers, which stay writable until they are sealed, so that mount points can be made in them."""
    covers = [mount["target"] for mount, tree in zip(mounts, trees, strict=True) if _place(mount, tree)]
    for tree in filter(None, trees):
        os.close(tree)
    return covers


def seal(covers: list[str]) -> None:
    for cover in covers:
        linux.make_read_only(cover)


def is_built() -> bool:
    """Whether this process is in a finished tree. The last step makes /run read-only."""
    return Path(_OWN_FILES).exists() and bool(os.statvfs(_OWN_FILES).f_flag & os.ST_RDONLY)


def _copy(mount: Mount) -> int | None:
    if mount["kind"] in ("read", "write"):
        with contextlib.suppress(FileNotFoundError):
            return linux.copy_tree(mount["source"], linux.READ_ONLY if mount["kind"] == "read" else 0)
    elif mount["kind"] == "hide" and not os.path.isdir(mount["target"]):
        return linux.copy_tree(os.devnull, linux.READ_ONLY | linux.NO_DEVICES)  # a file that cannot be opened
    return None


def _change_to_empty_root() -> None:
    """It has to be mounted somewhere first, and every machine has this folder."""
    linux.mount("tmpfs", "/proc/sys", linux.NO_SUID_OR_DEVICES, "mode=0755")
    _make_folder(f"/proc/sys{_OLD_ROOT}")
    linux.pivot_root("/proc/sys", f"/proc/sys{_OLD_ROOT}")


def _place(mount: Mount, tree: int | None) -> bool:
    """Says whether it made a cover."""
    kind, target = mount["kind"], mount["target"]
    if kind == "hide" and not os.path.lexists(target):
        return False
    if tree is not None:
        if stat.S_ISDIR(os.fstat(tree).st_mode):
            _make_folder(target)
        elif not os.path.lexists(target):
            _make_folder(target.rpartition("/")[0])
            os.mknod(target)
        linux.attach_tree(tree, target)
    elif kind == "link" and not os.path.lexists(target):
        _make_folder(target.rpartition("/")[0])
        os.symlink(mount["source"], target)
    elif kind == "folder":
        _make_folder(target)
    elif kind == "terminals":
        _make_folder(target)
        linux.mount("devpts", target, linux.NO_SUID_OR_PROGRAMS, "ptmxmode=0666,mode=0600")
    elif kind in _MODES:
        _make_folder(target)
        linux.mount("tmpfs", target, linux.NO_SUID_OR_DEVICES, f"mode={_MODES[kind]}")
        return kind != "memory"
    return False


def _make_folder(path: str) -> None:
    try:
        os.mkdir(path or "/")
    except FileNotFoundError:
        _make_folder(path.rpartition("/")[0])
        os.mkdir(path)
    except OSError:
        if not os.path.isdir(path or "/"):
            raise

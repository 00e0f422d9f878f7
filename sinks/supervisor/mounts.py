"""Builds the file tree that a confined task sees, in a mount namespace that has no other process yet.

Paths are text, since this runs at every start and building a Path costs more than using it.
"""

import contextlib
import os
import stat
from pathlib import Path

from . import linux
from .records import Mount, Sandbox

_OWN_FILES = "/run/paceline"
_OLD_ROOT = "/.machine"
_MODES = {"empty": "0755", "closed": "0111", "hide": "0111", "memory": "1777"}


def build(sandbox: Sandbox) -> None:
    linux.keep_mounts_from_the_machine()
    mounts = sandbox["mounts"]
    trees = [_copy(mount) for mount in mounts]
    from_nothing = sandbox["user_namespace"]
    if from_nothing:
        _change_to_empty_root()
    _make_folder("/proc")
    # The kernel lets a user namespace mount this only while the machine's own is still attached.
    linux.mount("proc", "/proc", linux.NO_SUID_OR_DEVICES | linux.NO_SUID_OR_PROGRAMS)
    covers = [mount["target"] for mount, tree in zip(mounts, trees, strict=True) if _place(mount, tree)]
    for tree in filter(None, trees):
        os.close(tree)
    _make_folder(_OWN_FILES)
    for name, line in sandbox["names"].items():
        _prepend(line, name)
    if from_nothing:
        linux.unmount(_OLD_ROOT)
        Path(_OLD_ROOT).rmdir()
        covers.append("/")
    os.chdir("/")
    for cover in sorted(covers, key="/run".__eq__):
        linux.make_read_only(cover)


def is_built() -> bool:
    """Whether this process is in a finished tree. The last step makes /run read-only."""
    return Path(_OWN_FILES).exists() and bool(os.statvfs(_OWN_FILES).f_flag & os.ST_RDONLY)


def _copy(mount: Mount) -> int | None:
    if mount["kind"] in ("read", "write"):
        with contextlib.suppress(FileNotFoundError):
            return linux.copy_tree(mount["source"], linux.READ_ONLY if mount["kind"] == "read" else 0)
    elif mount["kind"] == "hide" and not os.path.isdir(mount["target"]):  # noqa: PTH112
        return linux.copy_tree(os.devnull, linux.READ_ONLY | linux.NO_DEVICES)  # a file that cannot be opened
    return None


def _change_to_empty_root() -> None:
    """It has to be mounted somewhere first, and every machine has this folder."""
    linux.mount("tmpfs", "/proc/sys", linux.NO_SUID_OR_DEVICES, "mode=0755")
    _make_folder(f"/proc/sys{_OLD_ROOT}")
    linux.pivot_root("/proc/sys", f"/proc/sys{_OLD_ROOT}")


def _place(mount: Mount, tree: int | None) -> bool:
    """Says whether it made a cover, which stays writable until all that goes below it is there."""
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
        os.symlink(mount["source"], target)  # noqa: PTH211
    elif kind == "terminals":
        _make_folder(target)
        linux.mount("devpts", target, linux.NO_SUID_OR_PROGRAMS, "ptmxmode=0666,mode=0600")
    elif kind in _MODES:
        _make_folder(target)
        linux.mount("tmpfs", target, linux.NO_SUID_OR_DEVICES, f"mode={_MODES[kind]}")
        return kind != "memory"
    return False


def _prepend(line: str, name: str) -> None:
    """The first line for a number is the one that counts."""
    with contextlib.suppress(FileNotFoundError):
        original = Path("/etc", name).resolve()
        Path(_OWN_FILES, name).write_bytes(f"{line}\n".encode() + original.read_bytes())
        tree = linux.copy_tree(f"{_OWN_FILES}/{name}", linux.READ_ONLY)
        linux.attach_tree(tree, str(original))
        os.close(tree)


def _make_folder(path: str) -> None:
    os.makedirs(path or "/", exist_ok=True)  # noqa: PTH103

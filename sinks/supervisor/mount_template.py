"""Gives each run of a shim a new mount namespace, copied from a template that has what all its runs see."""

import os
import select

from . import linux, mounts
from .records import Sandbox

_OF_THE_MACHINE = ("read", "write", "hide")  # the mounts that depend on what the machine has at a path


class MountWatch:
    """Of the mount namespace in which it is made."""

    def __init__(self) -> None:
        self.file = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._poll = select.poll()
        self._poll.register(self.file, select.POLLPRI)

    def has_changed(self) -> bool:
        """Since the last call."""
        return bool(self._poll.poll(0))


class _Template:
    """Making one moves this process into it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._mounts, self._named = sandbox["mounts"], list(sandbox["names"])
        self._paths = [mount["source"] or mount["target"] for mount in self._mounts if mount["kind"] in _OF_THE_MACHINE]
        self._versions = self._read_versions()
        linux.unshare(linux.NEW_MOUNTS)
        self.name_files = mounts.build(sandbox, self._mounts)
        self.namespace = _own_namespace()
        self._watch = MountWatch()

    def is_current(self, sandbox: Sandbox) -> bool:
        """Ask it in the machine's tree. If a hidden file is replaced there, the kernel drops the mount that hid it."""
        same_plan = sandbox["mounts"] == self._mounts and list(sandbox["names"]) == self._named
        return same_plan and self._read_versions() == self._versions and not self._watch.has_changed()

    def close(self) -> None:
        for file in (self.namespace, self._watch.file, *(each.file for each in self.name_files.values())):
            os.close(file)

    def _read_versions(self) -> list[object]:
        """The files with the names are copies, so a change in place counts for them too."""
        found = [_status(path) for path in self._paths]
        copied = [_status(f"/etc/{name}") for name in self._named]
        return [each and (each.st_dev, each.st_ino) for each in found] + [each and each.st_ctime_ns for each in copied]


class MountNamespaces:
    """Between runs the process is in a copy of the machine's tree, where it finds the next run's folders.

    It keeps no folder open, since a `workdir` of /proc/self/fd/N would lead through it.
    """

    def __init__(self) -> None:
        linux.keep_mounts_from_the_machine()
        self._machine = _own_namespace()
        self._can_return = _can_return_to(self._machine)
        self._template: _Template | None = None

    def enter(self, sandbox: Sandbox) -> None:
        if not self._can_return:
            mounts.build_for_one_run(sandbox)
            return
        trees = mounts.copy_sources(sandbox["run_mounts"])
        if self._template and self._template.is_current(sandbox):
            linux.setns(self._template.namespace)
        else:
            if self._template:
                self._template.close()
            self._template = _Template(sandbox)
        linux.unshare(linux.NEW_MOUNTS)
        mounts.seal(mounts.place(sandbox["run_mounts"], trees))
        for name, name_file in self._template.name_files.items():
            name_file.put_first(sandbox["names"][name])

    def leave(self) -> bool:
        """Says whether it could. The run's mounts and IPC objects end here."""
        if self._can_return:
            linux.unshare(linux.NEW_IPC | linux.OWN_ROOT)  # a thread that is still exiting would make setns fail
            linux.setns(self._machine)
        return self._can_return


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _own_namespace() -> int:
    return os.open("/proc/self/ns/mnt", os.O_RDONLY)


def _can_return_to(namespace: int) -> bool:
    """Entering a mount namespace takes CAP_SYS_CHROOT, and leaves the chroot that the agent may be in."""
    root = os.open("/", os.O_PATH)
    try:
        try:
            linux.setns(namespace)
        except PermissionError:
            return False
        if os.path.samestat(os.fstat(root), os.stat("/")):
            return True
        os.fchdir(root)
        os.chroot(".")
        return False
    finally:
        os.close(root)

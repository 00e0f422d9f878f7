"""The mount namespaces of a shim's runs. Each is a copy of a template that has what all of them see.

A run that leaves its folders as it found them passes them on, with their mounts, under the next run's name.
"""

import os
import select
import stat
from collections.abc import Iterator

from . import linux, mounts
from .records import MARKER, RUN_NAME, Mount, Sandbox, Start, parse_mounts, run_mounts

_OF_THE_MACHINE = ("read", "write", "hide")  # the mounts that depend on what the machine has at a path


class MountWatch:
    """Of the mount namespace in which it is made."""

    def __init__(self) -> None:
        self.file = os.open("/proc/self/mountinfo", os.O_RDONLY)
        self._poll = select.poll()
        self._poll.register(self.file, select.POLLPRI)

    def has_changed(self) -> bool:
        """Since the last call. If a hidden file is replaced on the machine, the kernel drops the mount that hid it."""
        return bool(self._poll.poll(0))


def file_versions(listed: str) -> list[object]:
    """Differs once a file of the machine that these mounts show or hide is made, removed or replaced.

    A sandbox has copies of the files with the users' names, so for them a change in place counts too.
    """
    paths = [each["source"] or each["target"] for each in parse_mounts(listed) if each["kind"] in _OF_THE_MACHINE]
    found = [_status(path) for path in paths if RUN_NAME not in path]
    copied = [_status("/etc/passwd"), _status("/etc/group")]
    return [each and (each.st_dev, each.st_ino) for each in found] + [each and each.st_ctime_ns for each in copied]


class _Template:
    """Making one moves this process into it."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._made_from = self._sources(sandbox)
        linux.unshare(linux.NEW_MOUNTS)
        self._name_files = mounts.build(sandbox, parse_mounts(sandbox["mounts"]))
        self.namespace = _own_namespace()
        self._watch, self._has_changed = MountWatch(), False

    def is_current(self, sandbox: Sandbox) -> bool:
        """Ask it in the machine's tree."""
        return self._sources(sandbox) == self._made_from and self.is_intact()

    def is_intact(self) -> bool:
        self._has_changed = self._has_changed or self._watch.has_changed()
        return not self._has_changed

    def write_names(self, sandbox: Sandbox) -> None:
        for name, name_file in self._name_files.items():
            name_file.put_first(sandbox["names"][name])

    def close(self) -> None:
        for file in (self.namespace, self._watch.file, *(each.file for each in self._name_files.values())):
            os.close(file)

    @staticmethod
    def _sources(sandbox: Sandbox) -> object:
        return sandbox["mounts"], list(sandbox["names"]), file_versions(sandbox["mounts"])


class _RunTree:
    """What the mounts of one run looked like before its task started."""

    def __init__(self, start: Start, listed: list[Mount]) -> None:
        self._folder = start["env"][MARKER]
        covers = (mount["target"] for mount in listed if mount["kind"] == "closed")
        self._cover = max((cover for cover in covers if self._folder.startswith(f"{cover}/")), key=len)
        # The watch is on the template, so it would miss the loss of these.
        self._hides_files = any(each["kind"] == "hide" and os.path.lexists(each["target"]) for each in listed)
        self._states = {self._unnamed(path): state for path, state in self._writable_files(listed)}

    def is_untouched(self) -> bool:
        if self._hides_files:
            return False
        try:
            return all(_state(path.replace(RUN_NAME, self._folder)) == state for path, state in self._states.items())
        except OSError:
            return False

    def rename(self, folder: str) -> None:
        """The mounts below it move along."""
        linux.make_writable(self._cover)
        os.rename(self._folder, folder)
        linux.make_read_only(self._cover)
        self._folder = folder

    def _unnamed(self, path: str) -> str:
        return RUN_NAME + path.removeprefix(self._folder) if path.startswith(f"{self._folder}/") else path

    def _writable_files(self, listed: list[Mount]) -> Iterator[tuple[str, "_State"]]:
        """The run's own folders, and the mount points and subfolders that were made in them."""
        own = [each for each in listed if each["kind"] == "memory" or each["source"].startswith(f"{self._folder}/")]
        mounted = {each["target"] for each in listed if each["kind"] != "link"}
        unvisited = [each["target"] for each in own if os.path.exists(each["target"])]
        while unvisited:
            yield (path := unvisited.pop()), (state := _state(path))
            unvisited += (inner for name in state[0] if (inner := f"{path}/{name}") not in mounted)


class MountNamespaces:
    """It keeps no folder open, since a `workdir` of /proc/self/fd/N would lead through it."""

    def __init__(self) -> None:
        linux.keep_mounts_from_the_machine()
        self._machine = _own_namespace()
        self.can_return = _can_return_to(self._machine)
        self._template: _Template | None = None
        self._run: _RunTree | None = None

    def enter(self, start: Start, sandbox: Sandbox) -> None:
        """Call it in the machine's tree."""
        listed = run_mounts(sandbox, start["folder"])
        if not self.can_return:
            mounts.build_for_one_run(sandbox, listed)
            return
        trees = mounts.copy_sources(listed)
        if self._template and self._template.is_current(sandbox):
            linux.setns(self._template.namespace)
        else:
            if self._template:
                self._template.close()
            self._template = _Template(sandbox)
        linux.unshare(linux.NEW_MOUNTS)
        mounts.seal(mounts.place(listed, trees))
        self._template.write_names(sandbox)
        self._run = _RunTree(start, listed)

    def is_untouched(self) -> bool:
        return self._run is not None and self._run.is_untouched()

    def pass_on(self, start: Start, sandbox: Sandbox) -> bool:
        """For a run to which the supervisor has moved the last one's folders. Says whether the mounts could follow."""
        if not (self._run and self._template and self._template.is_intact()):
            return False
        self._run.rename(start["env"][MARKER])
        self._template.write_names(sandbox)
        return True

    def leave(self) -> None:
        """Return to the machine's tree. The run's mounts end here."""
        if self._run:
            self._run = None
            linux.unshare(linux.OWN_ROOT)  # a thread that is still exiting would make setns fail
            linux.setns(self._machine)


_State = tuple[list[str], object]  # a folder's entries, and all else that a task could change


def _state(path: str) -> _State:
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode):
        return [], (found.st_ino, found.st_mode, found.st_size, found.st_ctime_ns)
    return os.listdir(path), (found.st_ino, found.st_mode, found.st_gid, _attributes(path))


def _attributes(path: str) -> list[tuple[str, bytes]]:
    """Access lists are among them. Some file systems have none."""
    try:
        return [(name, os.getxattr(path, name)) for name in os.listxattr(path)]
    except OSError:
        return []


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

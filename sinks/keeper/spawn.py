"""Turns a start request into a process.

This forks instead of using posix_spawn, because the child must make itself a subreaper before it
becomes the task. Orphans then stay inside the task's own tree, however they detach themselves.
"""

import contextlib
import ctypes
import errno
import os
import resource
from pathlib import Path
from typing import NamedTuple, NoReturn

from . import container
from .cgroups import Cgroup
from .records import FIRST_TO_BE_KILLED, Start

NOT_RUNNABLE = 126
NOT_FOUND = 127
_PR_SET_CHILD_SUBREAPER = 36
_INHERITED_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)
_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]


class Child(NamedTuple):
    """A forked process and the reading ends of its pipes. `failure` gets a reason if the command cannot start."""

    pid: int
    stdout: int
    stderr: int
    failure: int


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def raise_file_limit() -> None:
    """The keeper holds up to four files for each task. Tasks get the original limit back."""
    hard = _INHERITED_FILE_LIMIT[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def spawn(start: Start, workdir: str, cgroup: Cgroup | None) -> Child:
    readers: list[int] = []
    writers: list[int] = []
    try:
        for _ in range(3):
            reader, writer = os.pipe()
            readers.append(reader)
            writers.append(writer)
            os.set_blocking(reader, False)
        pid = os.fork()
        if pid == 0:
            _become_task(start, workdir, cgroup, *writers)
    except OSError:
        _close(readers)
        raise
    finally:
        _close(writers)
    return Child(pid, *readers)


def spawn_check(command: list[str], start: Start, workdir: str, cgroup: Cgroup | None) -> int:
    if pid := os.fork():
        return pid
    exit_code = NOT_RUNNABLE
    try:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        _detach(nowhere, nowhere)
        exit_code, _ = _run(command, start, workdir, cgroup)
    finally:
        os._exit(exit_code)


def _become_task(start: Start, workdir: str, cgroup: Cgroup | None, stdout: int, stderr: int, failure: int) -> NoReturn:
    exit_code, reason = NOT_RUNNABLE, ""
    try:
        try:
            _detach(stdout, stderr)
            if start["container"]:
                container.close_other_files(keep=failure)
                reason = container.prepare(start["container"], cgroup)
            if not reason:
                exit_code, reason = _run(start["command"], start, workdir, cgroup)
        except (OSError, ValueError) as error:
            reason = f"the node cannot set the task up: {error}"
        os.write(failure, reason.encode(errors="replace")[:1000])
    finally:
        os._exit(exit_code)


def _detach(stdout: int, stderr: int) -> None:
    os.setsid()
    become_subreaper()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    resource.setrlimit(resource.RLIMIT_NOFILE, _INHERITED_FILE_LIMIT)


def _run(command: list[str], start: Start, workdir: str, cgroup: Cgroup | None) -> tuple[int, str]:
    """Returns only if it fails. A runtime keeps the agent's rights, so it must get none of the job's variables."""
    if start["container"]:
        return _enter(workdir) or _execute(command, start["container"]["env"])
    _confine(start, cgroup)
    return _enter(workdir) or _execute(command, start["env"] | start["secrets"]["env"])


def _confine(start: Start, cgroup: Cgroup | None) -> None:
    revocable = start["limits"]["revocable"]
    if cgroup:
        cgroup.enter()
    if revocable:
        with contextlib.suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text(str(FIRST_TO_BE_KILLED))
    if revocable and not (cgroup and cgroup.controls("cpu")):
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
            Path("/proc/self/autogroup").write_text("19")  # where sessions are weighed against each other
    if user := start["user"]:
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        os.setuid(user["uid"])


def _enter(workdir: str) -> tuple[int, str] | None:
    try:
        os.chdir(workdir)
    except OSError as error:
        return NOT_RUNNABLE, f"cannot enter workdir {workdir}: {error.strerror}"
    except ValueError as error:
        return NOT_RUNNABLE, f"cannot enter workdir {workdir!r}: {error}"
    return None


def _execute(command: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Returns only if it fails. Like a shell, it looks in the task's own PATH."""
    if not command or not command[0]:
        return NOT_FOUND, "the job has no command"
    program = command[0]
    search = env.get("PATH", os.defpath)
    candidates = [program] if "/" in program else [f"{place or '.'}/{program}" for place in search.split(":")]
    problem = ""
    for path in candidates:
        if "\0" not in path and not os.access(path, os.F_OK):
            continue
        try:
            os.execve(path, command, env)
        except ValueError as error:
            return NOT_RUNNABLE, f"cannot run {program!r}: {error}"
        except OSError as error:
            problem = problem or f"cannot run {path}: {_explain(error)}"
    if problem:
        return NOT_RUNNABLE, problem
    return NOT_FOUND, f"command not found: {program}" + ("" if "/" in program else f" (PATH is {search})")


def _explain(error: OSError) -> str | None:
    return {
        errno.ENOENT: "its interpreter does not exist",
        errno.EACCES: "it is not executable",
        errno.ENOEXEC: "it is not a program for this machine, or a script without a #! line",
    }.get(error.errno or 0, error.strerror)


def _close(files: list[int]) -> None:
    for file in files:
        os.close(file)

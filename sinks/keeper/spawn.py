"""Turns a start request into a process.

This forks instead of using posix_spawn, because the child must make itself a subreaper before it
becomes the task. Orphans then stay inside the task's own tree, however they detach themselves.
"""

import ctypes
import errno
import os
import resource
from typing import NamedTuple, NoReturn

from .records import Start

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


def spawn(start: Start, workdir: str) -> Child:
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
            _become_task(start, workdir, *writers)
    except OSError:
        _close(readers)
        raise
    finally:
        _close(writers)
    return Child(pid, *readers)


def _become_task(start: Start, workdir: str, stdout: int, stderr: int, failure: int) -> NoReturn:
    exit_code = NOT_RUNNABLE
    try:
        os.setsid()
        become_subreaper()
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        resource.setrlimit(resource.RLIMIT_NOFILE, _INHERITED_FILE_LIMIT)
        exit_code, reason = _enter(workdir) or _execute(start["command"], start["env"])
        os.write(failure, reason.encode(errors="replace")[:1000])
    finally:
        os._exit(exit_code)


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

"""Turns a start request into a process.

This forks instead of using posix_spawn, because the child must make itself a subreaper before it
becomes the task. Orphans then stay inside the task's own tree, however they detach themselves.
"""

import contextlib
import errno
import os
import resource
import signal
from pathlib import Path
from typing import NamedTuple, NoReturn

from . import container, sandbox
from .cgroups import Cgroup
from .linux import become_subreaper
from .records import FIRST_TO_BE_KILLED, Start, starting_folder
from .workspace import finish_furnishing

NOT_RUNNABLE = 126
NOT_FOUND = 127
_file_limit_of_tasks = list(resource.getrlimit(resource.RLIMIT_NOFILE))
_UNSEEN = ". A user's job sees only part of the node; an admin can add a folder with the agent's --share"


class Child(NamedTuple):
    """A forked process and the reading ends of its pipes. `failure` gets a reason if the command cannot start."""

    pid: int
    stdout: int
    stderr: int
    failure: int


def raise_file_limit(of_tasks: int) -> None:
    """The supervisor holds up to four files for each task."""
    hard = _file_limit_of_tasks[1]
    _file_limit_of_tasks[0] = min(of_tasks, hard)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _lower_file_limit() -> None:
    """Until the exec a fork may hold more files than this, and then it could open no other."""
    soft, hard = _file_limit_of_tasks
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def reset_signals() -> None:
    """Tasks would inherit whatever Python, nohup or the agent's shell has ignored or blocked."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)


def spawn(start: Start, cgroup: Cgroup | None) -> Child:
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
            try:
                _detach(*writers[:2])
                become_task(start, cgroup, writers[2])
            finally:
                os._exit(NOT_RUNNABLE)
    except OSError:
        _close(readers)
        raise
    finally:
        _close(writers)
    return Child(pid, *readers)


def spawn_check(command: list[str], start: Start, cgroup: Cgroup | None, main: int) -> int:
    if pid := os.fork():
        return pid
    exit_code = NOT_RUNNABLE
    try:
        nowhere = os.open(os.devnull, os.O_WRONLY)
        _detach(nowhere, nowhere)
        exit_code = become_check(command, start, cgroup, main)
    finally:
        os._exit(exit_code)


def become_task(start: Start, cgroup: Cgroup | None, failure: int) -> NoReturn:
    exit_code, reason = NOT_RUNNABLE, ""
    try:
        if start["container"] or start["sandbox"] or start["volume"] or start["user"]:
            # It may linger, and a `workdir` of /proc/self/fd/N would lead through any folder that is still open.
            container.close_other_files(keep=failure)
        finish_furnishing(start)
        if start["container"]:
            _lower_file_limit()
            reason = container.prepare(start["container"], cgroup)
        else:
            _limit(start, cgroup)
            if start["sandbox"]:
                sandbox.enter(start["sandbox"])
            if user := start["user"]:  # only a pipe's owner may open it again, as /dev/stdout
                os.fchown(1, user["uid"], -1)
                os.fchown(2, user["uid"], -1)
        if not reason:
            exit_code, reason = _run(start["command"], start)
    except (OSError, ValueError, RecursionError) as error:
        reason = f"the node cannot set the task up: {error}"
    os.write(failure, reason.encode(errors="replace")[:1000])
    os._exit(exit_code)


def become_check(command: list[str], start: Start, cgroup: Cgroup | None, main: int) -> int:
    """Returns only if it fails. `main` is the pid by which the supervisor knows the task."""
    container.close_other_files()
    if not start["container"]:
        _limit(start, cgroup)
    if start["sandbox"]:
        sandbox.join(start["sandbox"], main)
    return _run(command, start)[0]


def _detach(stdout: int, stderr: int) -> None:
    os.setsid()
    become_subreaper()
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)


def _run(command: list[str], start: Start) -> tuple[int, str]:
    """Returns only if it fails. A runtime keeps the agent's rights, so it must get none of the job's variables."""
    _lower_file_limit()
    if start["container"]:
        return _enter("/") or _execute(command, start["container"]["env"])
    if user := start["user"]:
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        os.setuid(user["uid"])
    if start["sandbox"]:
        sandbox.restrict(start["sandbox"])
    code, reason = _enter(starting_folder(start) or "/") or _execute(command, start["env"] | start["secrets"]["env"])
    return code, reason + (_UNSEEN if start["sandbox"] else "")


def _limit(start: Start, cgroup: Cgroup | None) -> None:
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

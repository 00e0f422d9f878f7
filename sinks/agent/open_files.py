"""The limit on open files, which bounds how many tasks a node can run."""

import resource

from paceline.events.errors import InputError
from paceline.events.specs import default_task_slots

GIVEN_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)  # what the agent was started with, and its tasks get
_FOR_EACH_TASK = 4  # in the supervisor: three pipes and a log
_SPARE = 64


def raise_limit() -> None:
    """Every task's probes may be waiting on sockets at once."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def task_bound(asked: int, millicores: int) -> int:
    """The node's `max_tasks`: 0, unless the flag sets it or the limit on open files is too low for the default."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    possible = max((hard - _SPARE) // _FOR_EACH_TASK, 1)
    if asked > possible:
        raise InputError(
            f"--max-tasks is {asked}, which takes {asked * _FOR_EACH_TASK + _SPARE} open files, but the agent may "
            f"have {hard}. Raise its hard limit (`ulimit -Hn`, or LimitNOFILE under systemd), or lower the flag."
        )
    default = default_task_slots(millicores)
    return asked or (possible if possible < default else 0)

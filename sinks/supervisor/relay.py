"""Does the supervisor's part of a start in a process of its own, which then becomes the task.

The agent tries out confinement this way. It is also how a supervisor of an earlier protocol, which lives on
with its tasks after an upgrade, starts a run that it could not set up itself.
"""

import json
import os
import sys
from pathlib import Path

from .command import NOT_RUNNABLE
from .records import MARKER, Start, read_started
from .spawn import become_check, become_task, reset_signals
from .workspace import finish_furnishing, furnish


def main() -> None:
    """Takes `task FILE` or `check FILE COMMAND...`, with the start in that file, or a container's `furnish START`."""
    _, _, step, given, *command = sys.argv
    start: Start = json.loads(given if step == "furnish" else Path(given).read_bytes())
    folder = Path(start["env"][MARKER])
    reset_signals()
    if step == "furnish":
        furnish(str(folder), start)
        finish_furnishing(start)
    elif step == "task":
        furnish(str(folder), start)
        become_task(start, None, os.dup(2))
    elif started := read_started(folder):
        become_check(command, start, None, started["pid"])
    else:
        os._exit(NOT_RUNNABLE)

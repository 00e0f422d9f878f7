"""One live run, from its fork until the last of its processes is gone."""

import contextlib
import math
import os
import signal
import time

from .pump import Pump
from .records import Ended
from .spawn import Child
from .tree import Family, send_signal

LEFTOVER_GRACE = 1.0  # seconds, for what a main process leaves behind when it exits by itself


class Task:
    def __init__(self, folder: str, marker: str, child: Child, pump: Pump) -> None:
        self.folder = folder
        self.marker = marker
        self.pid = child.pid
        self.status: int | None = None  # the main process's, once it has exited
        self.deadline = math.inf
        self.warned: set[int] = set()  # the processes that were sent SIGTERM
        self._stopped = False
        self._failure = child.failure
        self._pump = pump

    def stop(self, grace: float) -> None:
        """A repeat may bring the deadline forward, but never puts it off."""
        self._stopped = self._stopped or self.status is None
        self.deadline = min(self.deadline, time.monotonic() + grace)

    def exited(self, status: int) -> None:
        """In a stop, children keep the whole grace: a shell dies at once, while its child may be saving its work."""
        self.status = status
        if not self._stopped:
            self.deadline = time.monotonic() + LEFTOVER_GRACE

    def press(self, roots: list[int], family: Family) -> None:
        """SIGTERM, then SIGKILL from the deadline on.

        What a process starts after its SIGTERM may be helping it to end, and gets one only if it is orphaned.
        """
        if time.monotonic() >= self.deadline:
            send_signal(family.trees(roots), signal.SIGKILL)
        else:
            unwarned = family.trees(root for root in roots if root not in self.warned)
            members = [pid for pid in unwarned if pid not in self.warned]
            self.warned.update(members)
            send_signal(members, signal.SIGTERM)
            send_signal(members, signal.SIGCONT)

    def finish(self) -> Ended:
        assert self.status is not None
        self._pump.finish()
        reason = b""
        with contextlib.suppress(BlockingIOError):
            reason = os.read(self._failure, 4096)
        os.close(self._failure)
        code = os.waitstatus_to_exitcode(self.status)
        if reason:
            return Ended(cause="unstartable", exit_code=code, message=reason.decode(errors="replace"))
        cause = "stopped" if self._stopped else "exited"
        if code < 0:
            return Ended(cause=cause, exit_code=128 - code, message=f"killed by {_signal_name(-code)}")
        return Ended(cause=cause, exit_code=code, message="")


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"

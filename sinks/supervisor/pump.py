"""Copies a task's pipes to its log, at a bounded rate."""

import contextlib
import fcntl
import os
import selectors
import time
from functools import partial

from .output import MAX_FRAME, OutputLog

BYTES_PER_SECOND = 32 * 1024 * 1024
_BURST_SECONDS = 0.05
_SMALLEST_CHARGE = 16 * 1024  # a flood of tiny writes costs time, not bytes
_SHORTEST_PAUSE = 0.002
_FULL_LOG_PAUSE = 0.05


class Pump:
    """A task that writes too fast, for the node or for its reader, is not read for a moment. So it waits."""

    def __init__(
        self, pipes: dict[int, int], log: OutputLog, selector: selectors.BaseSelector, paused: dict["Pump", float]
    ) -> None:
        """`pipes` gives the stream of each file. A pump that pauses enters in `paused` when to resume it."""
        self._pipes = pipes
        self._log = log
        self._selector = selector
        self._paused = paused
        self._paid_until = 0.0
        self.resume()

    def resume(self) -> None:
        self._paused.pop(self, None)
        for pipe in self._pipes:
            self._selector.register(pipe, selectors.EVENT_READ, partial(self._on_readable, pipe))

    def finish(self) -> None:
        """Take what the pipes still hold, and no more: a writer outside the task could go on for ever."""
        if self._paused.pop(self, None) is None:
            self._unregister()
        for pipe, stream in self._pipes.items():
            left = fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)
            with contextlib.suppress(BlockingIOError):
                while left > 0 and (data := os.read(pipe, MAX_FRAME)):
                    self._log.append(stream, data)
                    left -= len(data)
            os.close(pipe)
        self._pipes = {}
        self._log.close()

    def _on_readable(self, pipe: int) -> None:
        if self in self._paused or pipe not in self._pipes:  # by an earlier event of the same turn
            return
        if self._log.is_full():
            self._pause(time.monotonic() + _FULL_LOG_PAUSE)
            return
        try:
            data = os.read(pipe, MAX_FRAME)
        except BlockingIOError:
            return
        if data:
            self._log.append(self._pipes[pipe], data)
            self._charge(len(data))
        else:
            self._selector.unregister(pipe)
            os.close(pipe)
            del self._pipes[pipe]

    def _charge(self, size: int) -> None:
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + max(size, _SMALLEST_CHARGE) / BYTES_PER_SECOND
        if self._paid_until > now:
            self._pause(max(self._paid_until, now + _SHORTEST_PAUSE))

    def _pause(self, until: float) -> None:
        self._unregister()
        self._paused[self] = until

    def _unregister(self) -> None:
        for pipe in self._pipes:
            self._selector.unregister(pipe)

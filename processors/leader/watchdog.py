"""Ending the process when the core hangs. No thread can be stopped safely, and a hung leader would keep its place."""

import asyncio
import ctypes
import faulthandler
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

from paceline.events.errors import PacelineError

T = TypeVar("T")
Compute = Callable[[Callable[[], Any]], Awaitable[Any]]
_Calls = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

ROUND_TIMEOUT = 120  # seconds
STACKS = "hang.stacks"  # in a scheduler's folder; empty unless its last process ended because the core hung
_CPU_MARGIN = 1.25  # so that the event loop, if it still runs, is the first to notice


class CoreHungError(PacelineError):
    """The core's thread is still running, so the process must end."""


async def within(seconds: int, work: Awaitable[T]) -> T:
    """Seconds are counted one by one, so that a pause of the whole process counts as one."""
    task = asyncio.ensure_future(work)
    try:
        for _ in range(seconds):
            await asyncio.wait([task], timeout=1)
            if task.done():
                return task.result()
    finally:
        task.cancel()
    raise CoreHungError(f"A round did not finish in {seconds} s. Tasks run on, and the next start looks for its cause.")


@contextmanager
def watched_thread(folder: Path, seconds: int) -> Iterator[Compute]:
    """Runs calls in turn. One that takes too much cpu time aborts the process, even from a loop that holds the GIL.

    Its signal goes only to C handlers, which need no GIL. They write the stacks to the folder and to standard error.
    """
    calls: _Calls = SimpleQueue()

    def compute(work: Callable[[], T]) -> Awaitable[T]:
        calls.put((work, result := Future[T]()))
        return asyncio.wrap_future(result)

    folder.mkdir(parents=True, exist_ok=True)
    with (folder / STACKS).open("ab") as stacks:
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGPROF, libc.abort)  # the default action would spare a container's process 1
        faulthandler.register(signal.SIGPROF, stacks, chain=True)
        faulthandler.enable(2)
        threading.Thread(target=_serve, args=(calls, seconds * _CPU_MARGIN), name="paceline-core", daemon=True).start()
        try:
            yield compute
        finally:
            calls.put(None)
            signal.setitimer(signal.ITIMER_PROF, 0)  # it would outlast an exec
            faulthandler.unregister(signal.SIGPROF)


def _serve(calls: _Calls, cpu_seconds: float) -> None:
    for work, result in iter(calls.get, None):
        if result.set_running_or_notify_cancel():
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)
            signal.setitimer(signal.ITIMER_PROF, 0)
        del work, result  # or a standby would keep the state of its last epoch as leader

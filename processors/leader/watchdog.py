"""Running the core where it can be given up on. A leader that hangs would otherwise keep its place for ever."""

import asyncio
import ctypes
import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE = 120  # seconds


class _AbandonedError(BaseException):
    """No `except Exception` in the core can swallow it."""


async def patiently(work: Awaitable[T], seconds: int) -> T:
    """Raises `TimeoutError`. Seconds are counted one by one, so a pause of the whole process counts as one."""
    task = asyncio.ensure_future(work)
    try:
        for _ in range(seconds):
            await asyncio.wait([task], timeout=1)
            if task.done():
                return task.result()
    finally:
        task.cancel()
    raise TimeoutError(f"the core did not finish in {seconds} s")


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling it stops the work too, lest an endless loop take a core and keep the process from exiting."""
    lock, threads = threading.Lock(), []

    def run() -> T:
        threads.append(threading.get_ident())
        try:
            return work()
        finally:
            with lock:  # past this the thread may serve another caller
                _raise_in(threads.pop(), None)

    try:
        return await asyncio.to_thread(run)
    except asyncio.CancelledError:
        with lock:
            for thread in threads:
                _raise_in(thread, ctypes.py_object(_AbandonedError))
        raise


def _raise_in(thread: int, error: object) -> None:
    """None withdraws an error that has not been raised yet."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), error)

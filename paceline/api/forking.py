"""Running a function in a forked copy of this process, as Redis does to save.

The copy sees the state as it was at the fork, and may change it. Memory is copied only where either side writes.
"""

import asyncio
import gc
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from typing import NoReturn, TypeVar

from paceline.api.problems import CallError

T = TypeVar("T")

LONGEST = 120  # seconds
_RESULT = 3  # the one descriptor that the copy keeps, beside the standard ones


async def in_copy(work: Callable[[], T]) -> T:
    """The copy has no other thread, so `work` must only compute: no store, no socket, no log."""
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb") as pipe:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of other threads' locks
                child = os.fork()
            if not child:
                _work_and_exit(work, writing)
        except OSError as error:
            raise CallError("unavailable", f"This server cannot start a process to work that out: {error}.") from None
        finally:
            os.close(writing)
        try:
            reader, loop = asyncio.StreamReader(), asyncio.get_running_loop()
            transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
            try:
                written = await reader.read()
            finally:
                transport.close()
        finally:
            os.kill(child, signal.SIGKILL)  # it is not yet reaped, so the id is still its own
            asyncio.get_running_loop().run_in_executor(None, os.waitpid, child, 0)
    try:
        failure, result = pickle.loads(written)
    except (EOFError, pickle.UnpicklingError):
        raise CallError("unavailable", f"Working that out took over {LONGEST}s, or too much memory.") from None
    if failure:
        raise RuntimeError(f"in a copy of the process: {failure}")
    return result  # type: ignore[no-any-return]


def _work_and_exit(work: Callable[[], object], writing: int) -> NoReturn:
    try:
        gc.disable()  # a collection would write to every object, and might close what the parent has open
        signal.set_wakeup_fd(-1)
        for each in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(each, signal.SIG_DFL)
        signal.alarm(LONGEST)
        os.dup2(writing, _RESULT)
        os.closerange(_RESULT + 1, os.sysconf("SC_OPEN_MAX"))  # or it would hold the parent's ports and locks
        try:
            written = pickle.dumps(("", work()))
        except Exception:
            written = pickle.dumps((traceback.format_exc(), None))
        with os.fdopen(_RESULT, "wb") as pipe:
            pipe.write(written)
    finally:
        os._exit(0)

"""Waiting for a condition, in place of a fixed sleep."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any


async def eventually(check: Callable[[], Any], timeout: float = 30) -> Any:
    """Poll `check`, which may be async, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while True:
        value = check()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        if time.monotonic() > deadline:
            raise AssertionError(f"{check.__qualname__} still gave {value!r} after {timeout} s")
        await asyncio.sleep(0.02)

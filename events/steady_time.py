"""The wall clock, for a process that must not be misled when it steps forward."""

import time

_BOOTED_AT = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def steady_time() -> float:
    """Like `time.time`, but it ignores any step forward since this process started."""
    return min(time.time(), _BOOTED_AT + time.clock_gettime(time.CLOCK_BOOTTIME))

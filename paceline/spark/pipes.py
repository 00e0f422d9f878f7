"""The allocator's standard streams: the driver at two of them, and the user at the third."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from paceline.local.terminal import tell
from paceline.spark.messages import ToDriver


def driver_lines() -> Iterator[bytes]:
    """Whole lines only. Not through `sys.stdin`, which Python cannot close at exit while a thread reads it."""
    with open(sys.stdin.fileno(), "rb", closefd=False) as pipe:
        yield from (line for line in pipe if line.endswith(b"\n"))


def tell_driver(message: ToDriver) -> None:
    with suppress(OSError):  # the end of its messages says that it is gone
        os.write(sys.stdout.fileno(), msgspec.json.encode(message) + b"\n")


def tell_user(text: str) -> None:
    with suppress(OSError):  # the terminal may have closed
        tell(f"paceline: {text}")

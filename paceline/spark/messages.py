"""What the driver and the allocator say to each other over a pair of pipes, as lines of JSON."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from paceline.local.terminal import tell


class Application(Struct, tag="application", kw_only=True):
    """The driver's first message. `heap` and `memory` are an executor's, in MiB; `memory` includes all overheads."""

    name: str
    driver_url: str
    spark_home: str
    java_home: str
    cores: int
    heap: int
    memory: int
    java_options: list[str] = []
    env: dict[str, str] = {}
    conf: dict[str, str] = {}
    startup_conf: dict[str, str] = {}  # what an executor needs to reach the driver, which then gives it the rest


class Want(Struct, tag="want"):
    total: int


class Launched(Struct, tag="launched"):
    """The executor has registered, and can take tasks."""

    executor: str


class Release(Struct, tag="release"):
    """The driver has no more use for the executor, which should exit by itself."""

    executor: str


class Stop(Struct, tag="stop"):
    """The context has stopped, and has told its executors to exit. `exiting` is true if the driver ends with it."""

    exiting: bool


class Accepted(Struct, tag="accepted"):
    id: str


class Gone(Struct, tag="gone", kw_only=True):
    """Spark counts the tasks of an executor that `crashed` as failed, and those of any other as never tried."""

    executor: str
    exit_code: int
    crashed: bool
    reason: str


class Failed(Struct, tag="failed"):
    """The application cannot go on."""

    reason: str


FromDriver = Want | Launched | Release | Stop
ToDriver = Accepted | Gone | Failed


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

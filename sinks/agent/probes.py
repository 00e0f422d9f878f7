"""One try of a TCP or HTTP probe. Each function says what went wrong, or nothing."""

import asyncio
import contextlib
import os
import re
from collections.abc import Sequence
from urllib.parse import quote

from paceline.events.specs import SECOND, Probe

_STATUS_LINE = re.compile(rb"HTTP/\d(?:\.\d)? (\d{3})")
_LONGEST_ANSWER = 64 * 1024


async def ask_port(probe: Probe, hosts: Sequence[str]) -> str:
    """A task may listen on loopback or on the node's address, so the first of `hosts` that accepts is asked."""
    problem = ""
    try:
        async with asyncio.timeout(probe.timeout / SECOND):
            for host in hosts:
                try:
                    reader, writer = await asyncio.open_connection(host, int(probe.port))
                except (OSError, UnicodeError) as error:
                    problem = problem or f"port {probe.port}: {_cause(error)}"
                    continue
                try:
                    return await _get(probe, reader, writer) if probe.kind == "http" else ""
                finally:
                    writer.close()
    except TimeoutError:
        return problem or f"port {probe.port}: no answer in {probe.timeout / SECOND:g} s"
    return problem


async def _get(probe: Probe, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> str:
    """As in Kubernetes, a status from 200 to 399 passes."""
    path = quote(probe.path, safe="/?&=%:@+,;")
    writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost:{probe.port}\r\nConnection: close\r\n\r\n".encode())
    try:
        status = _STATUS_LINE.match(await reader.readline())
    except (OSError, ValueError) as error:
        return f"GET {probe.path}: {_cause(error)}"
    if status is None:
        return f"GET {probe.path}: the answer is not HTTP"
    await _read_rest(reader)
    return "" if 200 <= int(status[1]) < 400 else f"GET {probe.path}: status {int(status[1])}"


async def _read_rest(reader: asyncio.StreamReader) -> None:
    """For a moment, so that the server does not log a reset connection at every probe."""
    with contextlib.suppress(OSError, asyncio.IncompleteReadError):
        async with asyncio.timeout(0.05):
            await reader.readexactly(_LONGEST_ANSWER)


def _cause(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number and number > 0 else str(error)

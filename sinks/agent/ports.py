"""Gives runs their named ports."""

import errno
import random
import socket
from collections.abc import Collection

from paceline.events.errors import PacelineError


class Ports:
    """A port stays its run's until the run is gone, whether or not anything listens on it."""

    def __init__(self, first: int, last: int) -> None:
        self._range = range(first, last + 1)
        self._of_run: dict[str, list[int]] = {}

    def assign(self, run: str, names: Collection[str]) -> dict[str, int]:
        """The search starts at a random port, so that a client with an old address seldom reaches another task."""
        if not names:
            return {}
        taken = {port for other, ports in self._of_run.items() if other != run for port in ports}
        start = random.randrange(len(self._range))
        candidates = (self._range[start - step] for step in range(len(self._range)))
        free = (port for port in candidates if port not in taken and is_free(port))
        assigned = dict(zip(names, free, strict=False))
        if missing := [name for name in names if name not in assigned]:
            raise PacelineError(
                f"the node has no free port from {self._range[0]} to {self._range[-1]} for {missing[0]}"
            )
        self.hold(run, assigned.values())
        return assigned

    def hold(self, run: str, ports: Collection[int]) -> None:
        if ports:
            self._of_run[run] = list(ports)

    def release(self, run: str) -> None:
        self._of_run.pop(run, None)


def is_free(port: int, or_closing: bool = False) -> bool:
    """On every address. With `or_closing`, what is left of closed connections does not count."""
    dual = socket.has_dualstack_ipv6()
    with socket.socket(socket.AF_INET6 if dual else socket.AF_INET) as trial:
        if dual:
            trial.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, or_closing)
        try:
            trial.bind(("", port))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
            return False
    return True

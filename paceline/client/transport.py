"""Finds the server and carries calls to it, over connections that are kept open."""

import http.client
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from paceline.api.wire import NEXT_PAGE_HEADER, Problem
from paceline.client.errors import ApiError, BadCallError
from paceline.events.errors import InputError, PacelineError
from paceline.server.folder import DataFolder, default_data_folder

T = TypeVar("T")

_CONNECT_SECONDS = 10
_SLOW_ANSWER_SECONDS = 30  # beyond the time that a call asks the server to wait
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_PASSING_CODES = ("unavailable", "timeout", "unreachable")


class Reply(NamedTuple):
    url: str
    status: int
    body: bytes
    next_page: str | None

    def decode(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except msgspec.DecodeError as error:
            reason = f"{self.url} answered with status {self.status}, but not as Paceline does: {error}."
            raise ApiError("unreachable", reason) from None


class Server(NamedTuple):
    url: str
    token: str

    def connect(self) -> http.client.HTTPConnection:
        try:
            parts = urlsplit(self.url)
            kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
            if parts.scheme in ("http", "https") and parts.hostname and self.url.isascii():
                return kind(parts.hostname, parts.port or kind.default_port, timeout=_CONNECT_SECONDS)
        except (ValueError, http.client.InvalidURL):
            pass
        raise InputError(f"The server's URL {self.url!r} must look like http://HOST:PORT or https://HOST.")


def find_server(url: str | None, token: str | None, data: str | os.PathLike[str] | None) -> Server:
    """Arguments come before the environment. A data folder's token goes only to that folder's URL."""
    if data is None:
        url = url or os.environ.get("PACELINE_URL")
        token = token or os.environ.get("PACELINE_TOKEN")
    if not url:
        folder = DataFolder(default_data_folder() if data is None else Path(data).expanduser())
        url, token = folder.read_url(), token or folder.read_token()
    if not token:
        raise InputError(f"{url} needs a token: set PACELINE_TOKEN to the content of `token` in its data folder.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("The token must be printable ASCII on one line. Check PACELINE_TOKEN.")
    return Server(url.rstrip("/"), token)


class Transport:
    """Every call is safe to repeat, since reads change nothing and requests carry ids.

    A server that was never reached fails at once, as its address is most likely wrong. One that was
    is tried again for `retry_for` seconds, and looked up anew, as it may be restarting on another port.
    """

    def __init__(self, url: str | None, token: str | None, data: str | os.PathLike[str] | None, retry_for: float):
        self._lookup = (url, token, data)
        self._retry_for = retry_for
        self._idle: list[tuple[Server, http.client.HTTPConnection]] = []
        self._reached = False

    def call(self, path: str, query: Mapping[str, object], body: bytes | None = None, wait: float = 0) -> Reply:
        """GET, or POST if there is a body. `wait` is how long the server may take on purpose."""
        given = {key: value for key, value in query.items() if value is not None}
        target = f"{path}?{urlencode(given, doseq=True)}" if given else path
        give_up_at, pause = None, _FIRST_PAUSE
        while True:
            try:
                return self._attempt(target, body, wait)
            except PacelineError as error:
                passing = error.code in _PASSING_CODES if isinstance(error, ApiError) else True
                give_up_at = give_up_at or time.monotonic() + self._retry_for
                if not (passing and self._reached) or time.monotonic() >= give_up_at:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _attempt(self, target: str, body: bytes | None, wait: float) -> Reply:
        reply = self._on_idle_connection(target, body, wait) or self._on_new_connection(target, body, wait)
        if reply.status != http.client.OK:
            problem = reply.decode(Problem)
            if reply.status == http.client.BAD_REQUEST:
                raise BadCallError(problem.code, problem.reason)
            raise ApiError(problem.code, problem.reason)
        return reply

    def _on_idle_connection(self, target: str, body: bytes | None, wait: float) -> Reply | None:
        try:
            return self._exchange(*self._idle.pop(), target, body, wait)
        except (IndexError, OSError, http.client.HTTPException):
            return None

    def _on_new_connection(self, target: str, body: bytes | None, wait: float) -> Reply:
        server = find_server(*self._lookup)
        try:
            return self._exchange(server, server.connect(), target, body, wait)
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            cause = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
            raise ApiError("unreachable", f"No answer from {server.url}: {cause}. Is `paceline up` running?") from None

    def _exchange(
        self, server: Server, connection: http.client.HTTPConnection, target: str, body: bytes | None, wait: float
    ) -> Reply:
        headers = {"Authorization": f"Bearer {server.token}", "Content-Type": "application/json"}
        try:
            if connection.sock is None:
                connection.connect()
            self._reached = True
            connection.sock.settimeout(wait + _SLOW_ANSWER_SECONDS)
            connection.request("GET" if body is None else "POST", urlsplit(server.url).path + target, body, headers)
            response = connection.getresponse()
            reply = Reply(server.url, response.status, response.read(), response.getheader(NEXT_PAGE_HEADER))
        except BaseException:
            connection.close()
            raise
        self._idle.append((server, connection))
        return reply

"""Finds the server and carries calls to it, over connections that are kept open."""

import io
import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPSConnectionPool, Timeout
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError, SSLError
from urllib3.util import Url, parse_url

from paceline.client.errors import ApiError, BadCallError
from paceline.events.errors import InputError, PacelineError
from paceline.events.wire.bodies import NEXT_PAGE_HEADER, POSITION_HEADER, Problem
from paceline.local.folder import DataFolder, default_data_folder
from paceline.local.tls import is_loopback, trusting, trusting_only

T = TypeVar("T")
Place = str | os.PathLike[str]

_MOST_IDLE = 256  # connections
_CONNECT_TIMEOUT = 10
_ANSWER_TIMEOUT = 30  # beyond the time that a call asks the server to wait
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_RATE_LIMIT_TIMEOUT = 300  # the longest that one call waits for a rate limit
_TRANSIENT_CODES = ("unavailable", "timeout", "unreachable")


class Reply(NamedTuple):
    url: str
    status: int
    body: bytes
    next_page: str | None
    retry_after: str = ""

    def decode(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body, type=shape)
        except msgspec.DecodeError as error:
            reason = f"{self.url} answered with status {self.status}, but not as Paceline does: {error}."
            raise ApiError("unreachable", reason) from None


class Server(NamedTuple):
    url: str
    token: str
    ca: Path | None = None
    certificate: Path | None = None  # its own, if it is on this machine

    def pool(self) -> HTTPConnectionPool:
        try:
            url = parse_url(self.url)
        except ValueError:
            url = Url()
        if url.scheme not in ("http", "https") or not url.host or not self.url.isascii():
            raise InputError(f"The server's URL {self.url!r} must look like http://HOST:PORT or https://HOST.")
        if url.scheme == "https":
            trust = trusting_only(self.certificate) if self.certificate else trusting(self.ca)
            name: Literal[False] | None = False if self.certificate else None
            return HTTPSConnectionPool(url.host, url.port, maxsize=_MOST_IDLE, ssl_context=trust, assert_hostname=name)
        if not (self.certificate or is_loopback(url.host.strip("[]")) or os.environ.get("PACELINE_PLAIN_HTTP") == "1"):
            raise InputError(
                f"{self.url} is plain HTTP to another machine, so the token would cross the network in the clear. "
                "Use https://, or on a network that you trust, set PACELINE_PLAIN_HTTP=1."
            )
        return HTTPConnectionPool(url.host, url.port, maxsize=_MOST_IDLE)

    def open(self, pool: HTTPConnectionPool, target: str, body: bytes | None, wait: float) -> BaseHTTPResponse:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        return pool.urlopen(
            "GET" if body is None else "POST",
            urlsplit(self.url).path + target,
            io.BytesIO(body) if body else None,  # as a stream, so that the timeout applies to each block of it
            headers | {"Content-Length": str(len(body))} if body else headers,
            retries=False,
            redirect=False,
            timeout=Timeout(connect=_CONNECT_TIMEOUT, read=wait + _ANSWER_TIMEOUT),
            preload_content=False,
        )


def find_server(url: str | None, token: str | None, data: Place | None, ca: Place | None = None) -> Server:
    """Arguments come before the environment. A data folder's token goes only to that folder's URL."""
    folder, ca = None, ca or os.environ.get("PACELINE_CA")
    if data is None:
        url = url or os.environ.get("PACELINE_URL")
        token = token or os.environ.get("PACELINE_TOKEN")
    if not url:
        folder = DataFolder(default_data_folder() if data is None else Path(data).expanduser())
        url, token = folder.read_url(), token or folder.read_token()
    if not token:
        variable = "PACELINE_TOKEN" + (", or a cell's PACELINE_TOKEN_NAME," if os.environ.get("PACELINE_CELLS") else "")
        raise InputError(f"{url} needs a token: set {variable} to the content of `token` in its data folder.")
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise InputError("The token must be printable ASCII on one line. Check PACELINE_TOKEN.")
    return Server(url.rstrip("/"), token, Path(ca) if ca else None, folder.certificate if folder else None)


class Transport:
    """Every call is safe to repeat, since reads change nothing and requests carry ids.

    A server that was never reached fails at once, as its address is most likely wrong. One that was
    is tried again for `retry_for` seconds, and looked up anew, as it may be restarting on another port.
    """

    def __init__(self, url: str | None, token: str | None, data: Place | None, retry_for: float, ca: Place | None):
        self._lookup = (url, token, data, ca)
        self._retry_for = retry_for
        self._pools: dict[Server, HTTPConnectionPool] = {}
        self._reached = False
        self.latest = threading.local()  # `seq` is the position that this thread's latest answer reflected

    def call(self, path: str, query: Mapping[str, object], body: bytes | None = None, wait: float = 0) -> Reply:
        """GET, or POST if there is a body. `wait` is how long the server may take on purpose."""
        target = _target(path, query)
        give_up_at, pause = None, _FIRST_PAUSE
        while True:
            try:
                return self._within_rate_limit(target, body, wait)
            except PacelineError as error:
                give_up_at = give_up_at or time.monotonic() + self._retry_for
                if not (is_transient(error) and self._reached) or time.monotonic() >= give_up_at:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def lines(self, path: str, query: Mapping[str, object]) -> Iterator[bytes]:
        """The whole lines of a stream. One that ends, breaks or falls silent is opened again."""
        while True:
            self.call("/v1/whoami", {})  # waits for a server that is away, and raises if it stays away
            server = find_server(*self._lookup)
            with server.pool() as pool, suppress(HTTPError), server.open(pool, _target(path, query), None, 0) as stream:
                if stream.status == HTTPStatus.OK:
                    yield from (line for line in stream if line.endswith(b"\n"))
                elif stream.status not in (HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.TOO_MANY_REQUESTS):
                    raise _failure(Reply(server.url, stream.status, stream.read(), None))
            time.sleep(_LONGEST_PAUSE)

    def close(self) -> None:
        while self._pools:
            self._pools.popitem()[1].close()

    def _within_rate_limit(self, target: str, body: bytes | None, wait: float) -> Reply:
        """Waits as long as a rate limit asks, unless retries are off."""
        left = _RATE_LIMIT_TIMEOUT if self._retry_for else 0
        while (reply := self._send(target, body, wait)).status != HTTPStatus.OK:
            pause = max(int(reply.retry_after), 1) if reply.retry_after.isdecimal() else 1
            if reply.status != HTTPStatus.TOO_MANY_REQUESTS or (left := left - pause) < 0:
                raise _failure(reply)
            time.sleep(pause)
        return reply

    def _send(self, target: str, body: bytes | None, wait: float) -> Reply:
        server = find_server(*self._lookup)  # each time, so that no token goes to a port that the server has left
        if pool := self._pools.get(server):
            with suppress(HTTPError):  # the server may have closed an idle connection, or changed its certificate
                return self._read(server, server.open(pool, target, body, wait))
        self._pools = {server: (pool := server.pool())}
        try:
            return self._read(server, server.open(pool, target, body, wait))
        except HTTPError as error:
            self._reached |= isinstance(error, ProtocolError | ReadTimeoutError)
            raise _no_answer(server.url, error) from None

    def _read(self, server: Server, response: BaseHTTPResponse) -> Reply:
        self._reached, headers = True, response.headers
        body = response.read()
        if (seq := headers.get(POSITION_HEADER, "")).isdecimal():
            self.latest.seq = int(seq)
        return Reply(server.url, response.status, body, headers.get(NEXT_PAGE_HEADER), headers.get("Retry-After", ""))


def _no_answer(url: str, error: HTTPError) -> ApiError:
    cause = next((each for each in (error.__cause__, *error.args) if isinstance(each, Exception)), error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        advice = "If it has an authority of its own, set PACELINE_CA to that authority's certificate."
        return ApiError("untrusted", f"{url} is not trusted: {cause.verify_message}. {advice}")
    text = getattr(cause, "strerror", None) or str(cause).strip() or type(cause).__name__
    other_scheme = isinstance(error, SSLError | ProtocolError)
    advice = "Is `paceline up` running" + (", and is the URL's http or https right?" if other_scheme else "?")
    return ApiError("unreachable", f"No answer from {url}: {text}. {advice}")


def is_transient(error: PacelineError) -> bool:
    """Whether the call may work later as it is. A data folder has no URL while its server restarts."""
    return error.code in _TRANSIENT_CODES if isinstance(error, ApiError) else True


def _target(path: str, query: Mapping[str, object]) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return f"{path}?{urlencode(given, doseq=True, errors='replace')}" if given else path


def _failure(reply: Reply) -> ApiError:
    problem = reply.decode(Problem)
    return (BadCallError if reply.status == HTTPStatus.BAD_REQUEST else ApiError)(problem.code, problem.reason)

"""One way to read a run's output, wherever its node is."""

import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

import aiohttp
import msgspec

from paceline.events.errors import InputError, PacelineError
from paceline.events.wire.bodies import LogPage
from paceline.sinks.common.run_folders import run_folder
from paceline.sinks.logs.reader import LONGEST_WAIT, NoSuchLogError, wait_for_log
from paceline.sinks.logs.server import authorization

_ANSWER_TIMEOUT = 10.0


class LogFetcher:
    """`local` gives the agent folders of nodes on this machine, by node name. Other nodes are asked over HTTP."""

    def __init__(
        self, token: str, local: Mapping[str, Path] | None = None, trust: ssl.SSLContext | None = None
    ) -> None:
        self._token = token
        self._trust = trust
        self._local = local or {}
        self._session: aiohttp.ClientSession | None = None

    async def read(
        self,
        *,
        node: str,
        log_url: str,
        cell: str,
        run: int,
        offset: int = 0,
        wait: float = 0.0,
        hold: float | None = None,
        read: bool = True,
    ) -> LogPage:
        """Output from `offset` on, as `wait_for_log` gives it."""
        if node in self._local:
            return await wait_for_log(run_folder(self._local[node], cell, run), offset, wait, hold, read)
        if not log_url:
            raise PacelineError(f"node {node} does not serve the output of its tasks")
        query = {"offset": str(offset), "wait": str(wait), "read": str(read).lower()}
        query |= {} if hold is None else {"hold": str(hold)}
        try:
            status, body = await self._get(f"{log_url}/v1/logs/{quote(cell, safe='')}/{run}", query, wait)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = str(error) or "it did not answer in time"
            raise PacelineError(f"cannot read output from node {node} at {log_url}: {cause}") from error
        return _interpret(status, body, f"node {node} at {log_url}")

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def _get(self, url: str, query: Mapping[str, str], wait: float) -> tuple[int, bytes]:
        self._session = self._session or aiohttp.ClientSession(
            headers={"Authorization": authorization(self._token)},
            # With a limit, long polls would queue behind each other.
            connector=aiohttp.TCPConnector(limit=0, ssl=self._trust or True),
        )
        timeout = aiohttp.ClientTimeout(total=min(wait, LONGEST_WAIT) + _ANSWER_TIMEOUT)
        async with self._session.get(url, params=query, timeout=timeout, allow_redirects=False) as response:
            return response.status, await response.read()


def _interpret(status: int, body: bytes, source: str) -> LogPage:
    if status == 200:
        try:
            return msgspec.json.decode(body, type=LogPage)
        except msgspec.DecodeError as error:
            raise PacelineError(f"{source} did not answer as an agent would: {error}") from error
    text = body[:300].decode(errors="replace")
    if status == 404:
        raise NoSuchLogError(text)
    if status == 400:
        raise InputError(text)
    if status == 401:
        raise PacelineError(f"{source} refused the token for its logs. Give the API and the agents the same token.")
    raise PacelineError(f"{source} answered HTTP {status}: {text}")

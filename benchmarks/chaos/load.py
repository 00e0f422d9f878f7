"""A steady stream of real jobs, through both front doors, and a record of which were acknowledged."""

import asyncio
import itertools
import random
import shlex
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from paceline.events.bus.base import Bus, BusUnavailableError, Message
from paceline.events.errors import PacelineError
from tests.support.cluster import Server

SERVICE = "steady"
_ANSWER_SECONDS = 15


class Load:
    """Every task's first act is to add "JOB INSTANCE ATTEMPT NODE" to the file `marks`, and its last to `done`."""

    def __init__(self, bus: Bus, fronts: list[Server], token: str, folder: Path, seed: int) -> None:
        self.marks, self.done = folder / "marks", folder / "done"
        self.acknowledged: dict[str, str | None] = {}  # by job name; the uid, if the API gave it
        self.manifests: dict[str, dict[str, Any]] = {}
        self._bus, self._fronts, self._token = bus, fronts, token
        self._random = random.Random(seed)

    async def run(self, rate: float, stop: asyncio.Event) -> None:
        """Returns once every request is settled."""
        timeout, headers = aiohttp.ClientTimeout(total=_ANSWER_SECONDS), {"Authorization": f"Bearer {self._token}"}
        connector = aiohttp.TCPConnector(limit=0)
        async with (
            aiohttp.ClientSession(timeout=timeout, headers=headers, connector=connector) as http,
            asyncio.TaskGroup() as sending,
        ):
            await self._post(http, self._job(SERVICE, 10**6) | {"type": "service", "instances": 3})
            for number in itertools.count():
                if stop.is_set():
                    return
                job = self._job(f"job-{number}", self._random.uniform(0, 5))
                job |= {"instances": self._random.randint(1, 3), "gang": self._random.random() < 0.1}
                door = self._post(http, job) if number % 3 == 0 else self._publish(job, with_id=number % 3 == 1)
                sending.create_task(door)
                await asyncio.sleep(1 / rate)

    def _job(self, name: str, seconds: float) -> dict[str, Any]:
        say = 'echo "$PACELINE_JOB $PACELINE_INSTANCE $PACELINE_ATTEMPT $PACELINE_NODE" >>'
        marks, done = (shlex.quote(str(file)) for file in (self.marks, self.done))
        command = f"{say} {marks}; sleep {seconds:.1f} && {say} {done}"
        self.manifests[name] = {"kind": "Job", "name": name, "command": command, "resources": {"cpu": 0.25}}
        return self.manifests[name]

    async def _post(self, http: aiohttp.ClientSession, job: dict[str, Any]) -> None:
        """As the manual says: with no verdict, send it again with the same id, to any replica."""
        for front in itertools.cycle(self._random.sample(self._fronts, len(self._fronts))):
            try:
                async with http.post(f"{front.url}/v1/requests", json={"id": job["name"], "apply": job}) as answer:
                    if answer.status == 200:
                        self.acknowledged[job["name"]] = (await answer.json())["uid"]
                        return
                    if answer.status not in (503, 504):
                        raise SystemExit(f"The API answered {answer.status}: {await answer.text()}")
            except (aiohttp.ClientError, TimeoutError, PacelineError):
                pass
            await asyncio.sleep(2)

    async def _publish(self, job: dict[str, Any], with_id: bool) -> None:
        """One with no id is sent only once. Nothing would stop a leader that read it twice from running it twice."""
        request = msgspec.json.encode({"apply": job} | ({"id": job["name"]} if with_id else {}))
        while True:
            try:
                await self._bus.publish(Message(self._bus.topics.requests, request))
            except BusUnavailableError:
                if not with_id:
                    return
                await asyncio.sleep(1)
            else:
                self.acknowledged[job["name"]] = None
                return

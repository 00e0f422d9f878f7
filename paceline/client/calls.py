"""The client's calls, one for each thing that the API does."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import msgspec

from paceline.client.errors import RejectedError
from paceline.client.lists import Lists
from paceline.client.output import Output, OutputReader
from paceline.client.transport import Transport
from paceline.events.checkpoints import Checkpoint
from paceline.events.errors import InputError
from paceline.events.log_pages import LogPage
from paceline.events.principals import TokenRole
from paceline.events.wire.bodies import (
    MAX_BATCH,
    MAX_BODY_BYTES,
    Caller,
    JournalView,
    NewToken,
    SettingsView,
    Status,
    TokenView,
    Verdict,
)
from paceline.events.wire.services import Endpoints, EndpointView, Preview, RolloutView, Version, VolumeView
from paceline.events.wire.views import Autoscaling, Explanation, HistoryLine, JobView, NodeView, PoolView, RunView

T = TypeVar("T")

_POLL_SECONDS = 30.0
_READY_POLL_SECONDS = 0.2
_VERDICT_SECONDS = 30.0


class Client(Lists):
    """A connection to a Paceline server, which threads may share.

    With no arguments it reads PACELINE_URL and PACELINE_TOKEN, or else the data folder of a local
    `paceline up`. A server that goes away is tried again for `retry_for` seconds, and no retry ever
    applies a request twice. Wherever a job is named, its uid or `POOL/NAME` works too.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        retry_for: float = 30,
        ca: str | os.PathLike[str] | None = None,
    ) -> None:
        self._transport = Transport(url, token, data, retry_for, ca)
        self._at: str | None = None

    def at(self, moment: int | str) -> Self:
        """This client, with its queries answered as of a journal position or an RFC 3339 time."""
        past = copy.copy(self)
        past._at = str(moment)
        return past

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, requests: Iterable[Mapping[str, Any]]) -> list[Verdict]:
        """Send requests in order, and return the verdict on each, rejections included."""
        encoded = [_encode(request) for request in requests]
        verdicts: list[Verdict] = []
        for batch in _batches(encoded):
            body = b"[" + b",".join(batch) + b"]"
            reply = self._transport.call("/v1/requests", {"timeout": _VERDICT_SECONDS}, body, _VERDICT_SECONDS)
            verdicts += reply.decode(list[Verdict])
        return verdicts

    def dry_run(self, requests: Iterable[Mapping[str, Any]]) -> list[Preview]:
        """What each request would do now, after those before it in its batch of 1,000. Nothing is recorded."""
        previews: list[Preview] = []
        for batch in _batches([_encode(request) for request in requests]):
            body = b"[" + b",".join(batch) + b"]"
            previews += self._transport.call("/v1/dry-run", {}, body, _VERDICT_SECONDS).decode(list[Preview])
        return previews

    def apply(self, manifest: Mapping[str, Any], *, request_id: str | None = None) -> Verdict:
        """Create or update a job or a pool. This and the calls below raise `RejectedError` if the answer is no."""
        return self._request("apply", dict(manifest), request_id)

    def cancel(self, job: str, *, request_id: str | None = None) -> Verdict:
        return self._request("cancel", job, request_id)

    def scale(self, job: str, instances: int, *, request_id: str | None = None) -> Verdict:
        return self._request("scale", {"job": job, "instances": instances}, request_id)

    def delete_pool(self, pool: str, *, request_id: str | None = None) -> Verdict:
        return self._request("delete_pool", pool, request_id)

    def configure(self, settings: Mapping[str, Any], *, request_id: str | None = None) -> Verdict:
        """Change the named settings and leave the others."""
        return self._request("configure", dict(settings), request_id)

    def resume(self, *, request_id: str | None = None) -> Verdict:
        """Let a paused cell, such as one that was restored, start runs."""
        return self.configure({"paused": False}, request_id=request_id)

    def steer(
        self,
        job: str,
        action: Literal["pause", "resume", "restart", "rollback"],
        *,
        version: int | None = None,
        request_id: str | None = None,
    ) -> Verdict:
        """Steer a rollout. A rollback goes to `version`, or else to the last good one."""
        return self._request("rollout", {"job": job, "action": action, "version": version}, request_id)

    def release(self, job: str, instance: int, *, request_id: str | None = None) -> Verdict:
        return self._request("release", {"job": job, "instance": instance}, request_id)

    def delete_volumes(self, job: str, instance: int | None = None, *, request_id: str | None = None) -> Verdict:
        return self._request("delete_volumes", {"job": job, "instance": instance}, request_id)

    def drain(self, node: str, deadline: float | str | None = None, *, request_id: str | None = None) -> Verdict:
        """Start a drain. The deadline is seconds from now or a time such as `10m`, and one hour by default."""
        return self._request("drain", {"node": node, "deadline": deadline}, request_id)

    def reclaim(self, node: str, notice: float | str, *, request_id: str | None = None) -> Verdict:
        return self._request("reclaim", {"node": node, "notice": notice}, request_id)

    def undrain(self, node: str, *, request_id: str | None = None) -> Verdict:
        return self._request("undrain", node, request_id)

    def remove_node(self, node: str, *, request_id: str | None = None) -> Verdict:
        return self._request("remove_node", node, request_id)

    def whoami(self) -> Caller:
        return self._get("/v1/whoami", Caller)

    def tokens(self) -> list[TokenView]:
        return self._get("/v1/tokens", list[TokenView])

    def create_token(
        self,
        name: str,
        *,
        principal: str | None = None,
        role: TokenRole = "user",
        expires_in: float | None = None,
        rate: float | None = None,
        pool: str | None = None,
    ) -> NewToken:
        """The answer's `token` is never shown again. If that answer is lost, a retry fails with `conflict`."""
        query = {"name": name, "principal": principal, "role": role, "expires_in": expires_in, "rate": rate}
        return self._transport.call("/v1/tokens", query | {"pool": pool}, b"").decode(NewToken)

    def revoke_token(self, name: str) -> TokenView:
        return self._transport.call(_path("tokens", name) + "/revoke", {}, b"").decode(TokenView)

    def status(self) -> Status:
        return self._get("/v1/status", Status)

    def journal(self) -> JournalView:
        return self._get("/v1/journal", JournalView)

    def checkpoint(self) -> Checkpoint:
        return self._get("/v1/checkpoint", Checkpoint)

    def history_of(self, kind: str, name: str, since: str | None = None, until: str | None = None) -> list[HistoryLine]:
        """What happened to a `node`, `pool` or `principal`, between two positions or RFC 3339 times."""
        query: dict[str, object] = {kind: name, "since": since, "until": until or self._at, "at": None}
        return self._pages("/v1/history", list[HistoryLine], query)

    def settings(self) -> SettingsView:
        return self._get("/v1/settings", SettingsView)

    def job(self, job: str) -> JobView:
        return self._get(_path("jobs", job), JobView)

    def runs(self, job: str) -> list[RunView]:
        return self._get(_path("jobs", job) + "/runs", list[RunView])

    def history(self, job: str) -> list[HistoryLine]:
        return self._get(_path("jobs", job) + "/history", list[HistoryLine])

    def explain(self, job: str) -> Explanation:
        return self._get(_path("jobs", job) + "/explanation", Explanation)

    def endpoints(self, job: str) -> list[EndpointView]:
        """The job's ready instances."""
        return self._get(_path("jobs", job) + "/endpoints", Endpoints).endpoints

    def watch_endpoints(self, job: str) -> Iterator[list[EndpointView]]:
        """The job's ready instances now, and again at each change until the job has ended."""
        tag = None
        while True:
            query = {"tag": tag, "wait": _POLL_SECONDS}
            found = self._transport.call(_path("jobs", job) + "/endpoints", query, wait=_POLL_SECONDS).decode(Endpoints)
            if found.tag != tag:
                yield found.endpoints
            if found.ended:
                return
            job, tag = found.uid or job, found.tag

    def rollout(self, job: str) -> RolloutView:
        return self._get(_path("jobs", job) + "/rollout", RolloutView)

    def versions(self, job: str) -> list[Version]:
        return self._get(_path("jobs", job) + "/versions", list[Version])

    def volumes(self, job: str | None = None) -> list[VolumeView]:
        return self._transport.call("/v1/volumes", {"job": job, "at": self._at}).decode(list[VolumeView])

    def node(self, name: str) -> NodeView:
        return self._get(_path("nodes", name), NodeView)

    def pools(self) -> list[PoolView]:
        return self._get("/v1/pools", list[PoolView])

    def pool(self, name: str) -> PoolView:
        return self._get(_path("pools", name), PoolView)

    def autoscaling(self) -> Autoscaling:
        return self._get("/v1/autoscaling", Autoscaling)

    def poll(self, job: str, seconds: float) -> JobView:
        """The job as soon as it has ended, or as it is after that many seconds."""
        return self._transport.call(_path("jobs", job) + "/wait", {"timeout": seconds}, wait=seconds).decode(JobView)

    def wait(self, job: str, timeout: float | None = None) -> JobView:
        """The job once it has ended, in whatever state. Raises `TimeoutError` if `timeout` seconds pass first."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        view = self.job(job)
        while view.finished is None:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{view.name} is still {view.state} after {timeout:g}s.")
            view = self.poll(view.uid or job, min(left, _POLL_SECONDS))
        return view

    def wait_until_ready(self, job: str, timeout: float | None = None) -> JobView:
        """The job once it is ready, as `paceline wait --ready` means it, or has ended. May raise `TimeoutError`."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        view = self.job(job)
        while view.finished is None and not is_ready(view):
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"{view.name} is not ready after {timeout:g}s.")
            view = self.poll(view.uid or job, min(left, _READY_POLL_SECONDS))
        return view

    def logs(
        self,
        job: str,
        *,
        instance: int | None = None,
        follow: bool = False,
        hold: float | None = None,
        on_wait: Callable[[JobView], None] | None = None,
    ) -> Iterator[Output]:
        """What the job's runs wrote. With `follow` it goes on until the job ends, calling `on_wait` while it waits.

        Output is whole unless a piece has `missing` set. With `hold`, the tasks of an `attached` job wait for this
        reader rather than lose output, for up to that many seconds after each read.
        """
        reader = OutputReader(self, self.job(job), instance, hold)
        return reader.follow(on_wait) if follow else reader.so_far()

    def read_log(
        self, job: str, run: int, *, offset: int = 0, wait: float = 0, hold: float | None = None, read: bool = True
    ) -> LogPage:
        """One page of a run's output, waiting up to `wait` seconds for news. Without `read` it only renews `hold`."""
        query = {"offset": offset, "wait": wait, "hold": hold, "read": None if read else "false"}
        return self._transport.call(f"{_path('jobs', job)}/runs/{run}/logs", query, wait=wait).decode(LogPage)

    def _request(self, action: str, content: object, request_id: str | None) -> Verdict:
        (verdict,) = self.send([{"id": request_id, action: content}])
        if verdict.state == "rejected":
            raise RejectedError(verdict)
        return verdict

    def _get(self, path: str, shape: type[T]) -> T:
        return self._transport.call(path, {"at": self._at}).decode(shape)


def is_ready(job: JobView) -> bool:
    """A long-running job has every instance ready, and no update under way. Any other job only has to be running."""
    if job.ready is None:
        return job.state == "running"
    return (
        job.code != "cancelled" and job.ready >= job.instances and (job.rollout != "progressing" or not job.instances)
    )


def _path(collection: str, name: str) -> str:
    if not name:
        raise InputError("The name is empty.")
    return f"/v1/{collection}/{quote(name, safe='@', errors='replace')}"


def _encode(request: Mapping[str, Any]) -> bytes:
    """The id is fixed here, before the first attempt, so that every retry carries the same one."""
    try:
        return msgspec.json.encode({**request, "id": request.get("id") or os.urandom(12).hex()})
    except (TypeError, UnicodeError) as error:
        raise InputError(f"The request cannot be written as JSON: {error}.") from None


def _batches(requests: list[bytes]) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 1
    for request in requests:
        if batch and (len(batch) == MAX_BATCH or size + len(request) + 1 > MAX_BODY_BYTES):
            yield batch
            batch, size = [], 1
        batch.append(request)
        size += len(request) + 1
    if batch:
        yield batch

"""Keeps one job for each executor that the driver wants, and tells the driver why each one ends."""

import signal
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from paceline.client import Client, JobView, PacelineError, RunView
from paceline.client.transport import is_transient
from paceline.spark.executor_job import APP_LABEL, ExecutorJobs
from paceline.spark.leftovers import cancellation
from paceline.spark.messages import Failed, FromDriver, Launched, Release, Stop, Want, tell_driver, tell_user
from paceline.spark.roster import Roster

_TICK_SECONDS = 1.0
_PAUSE_AFTER_REFUSAL = 10.0
_LOG_TAIL_BYTES = 1500


class RefusedError(PacelineError):
    """The scheduler rejected an executor's job."""


class Allocator:
    def __init__(self, client: Client, jobs: ExecutorJobs, roster: Roster) -> None:
        self._client, self._jobs, self._roster = client, jobs, roster
        # None says that the driver ended without sending `Stop`, or that this process was told to end.
        self._inbox: SimpleQueue[FromDriver | JobView | None] = SimpleQueue()
        self._unread: dict[str, JobView] = {}  # changed jobs, kept until they have been handled
        self._unsent: list[dict[str, Any]] = []  # with their ids, so that a retry never applies one twice
        self._resume_at = 0.0
        self._last_failure: RunView | None = None
        self._last_remark = ""

    def run(self, from_driver: Iterable[bytes]) -> Stop | None:
        """Until the driver stops, which gives its last message, or until it is gone or cannot go on."""
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, lambda *_: self._inbox.put(None))
        threading.Thread(target=self._read_driver, args=[from_driver], daemon=True).start()
        threading.Thread(target=self._watch_jobs, daemon=True).start()
        while True:
            for message in self._messages():
                if message is None or isinstance(message, Stop):
                    return message
                self._take(message)
            if time.monotonic() >= self._resume_at:
                self._try_step()

    def _messages(self) -> list[FromDriver | JobView | None]:
        messages = []
        with suppress(Empty):
            messages.append(self._inbox.get(timeout=_TICK_SECONDS))
            while True:
                messages.append(self._inbox.get_nowait())
        return messages

    def _take(self, message: Want | Launched | Release | JobView) -> None:
        match message:
            case Want(total):
                self._roster.want(total)
            case Launched(executor):
                self._roster.launched(executor)
            case Release(executor):
                self._roster.release(executor, time.monotonic())
            case JobView(name=name):
                self._unread[name.removeprefix(self._jobs.name(""))] = message

    def _try_step(self) -> None:
        """An application survives any outage, and a rejection as long as it still has executors."""
        try:
            self._read_news()
            self._send_requests()
        except PacelineError as error:
            is_outage = is_transient(error) and not isinstance(error, RefusedError)
            if is_outage or self._roster.has_executors:
                self._remark(f"cannot change the executors for now: {error}")
                self._resume_at = time.monotonic() + (_TICK_SECONDS if is_outage else _PAUSE_AFTER_REFUSAL)
            else:
                self._give_up(f"Paceline refuses the application's executors: {error}")
        if self._roster.cannot_start and self._last_failure:
            self._give_up(self._describe_failure(self._last_failure))

    def _read_news(self) -> None:
        for executor_id, job in list(self._unread.items()):
            if executor := self._roster.live.get(executor_id):
                executor.job = job
                if job.finished is not None or (job.started is not None and not job.running):
                    self._retire(executor_id, job)
            del self._unread[executor_id]
        if reason := self._roster.why_none_runs:
            self._remark(f"executors wait: {reason}")

    def _retire(self, executor_id: str, job: JobView) -> None:
        run = next(iter(self._client.runs(job.uid)), None) if job.uid else None
        launched = self._roster.live[executor_id].launched
        gone = self._roster.ended(executor_id, job, run)
        tell_driver(gone)
        if job.finished is None:  # its node was lost or drained, and it waits to run again
            self._unsent.append(cancellation(job.name))
        if run and gone.crashed and not launched:
            self._last_failure = run
            self._remark(f"an executor did not start: {gone.reason}")

    def _send_requests(self) -> None:
        roster, jobs = self._roster, self._jobs
        if not self._unsent:
            self._unsent += [cancellation(jobs.name(it)) for it in roster.to_cancel(time.monotonic())]
            self._unsent += [
                {"id": jobs.name(it), "apply": jobs.manifest(it, roster.excluded_nodes)} for it in roster.to_add()
            ]
        verdicts = self._client.send(self._unsent)
        sent, self._unsent = self._unsent, []
        refusal = None
        for request, verdict in zip(sent, verdicts, strict=True):
            if verdict.state == "rejected" and "apply" in request:  # a cancellation is rejected if the job has ended
                roster.live.pop(request["id"].removeprefix(jobs.name("")), None)
                refusal = verdict.reason
        if refusal:
            raise RefusedError(refusal)

    def _describe_failure(self, run: RunView) -> str:
        output = b""
        with suppress(PacelineError):
            output = b"".join(piece.data for piece in self._client.logs(run.job) if piece.stream != "note")
        tail = output[-_LOG_TAIL_BYTES:].decode(errors="replace").strip()
        nodes = ", ".join(self._roster.excluded_nodes)
        ending = f"\n`paceline logs {run.job}` ends with:\n{tail}" if tail else ""
        return f"Executors fail to start on {nodes}. The last: {run.reason}.{ending}"

    def _give_up(self, reason: str) -> None:
        tell_user(reason)
        tell_driver(Failed(reason))
        self._resume_at, self._last_failure = float("inf"), None

    def _remark(self, text: str) -> None:
        if text != self._last_remark:
            self._last_remark = text
            tell_user(text)

    def _read_driver(self, lines: Iterable[bytes]) -> None:
        decoder = msgspec.json.Decoder(FromDriver)
        try:
            for line in lines:
                self._inbox.put(decoder.decode(line))
        finally:
            self._inbox.put(None)

    def _watch_jobs(self) -> None:
        while True:
            with suppress(PacelineError):
                for update in self._client.watch_jobs(labels=[f"{APP_LABEL}={self._jobs.id}"]):
                    for job in update.items:
                        self._inbox.put(job)
            time.sleep(_TICK_SECONDS)

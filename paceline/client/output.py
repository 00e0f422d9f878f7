"""Follows the output of a job's runs, as they come and go."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from paceline.client.errors import ApiError
from paceline.projections.views import JobView, RunView

if TYPE_CHECKING:
    from paceline.client.calls import Client

_LOOK_AGAIN_SECONDS = 0.25


class Output(Struct, frozen=True):
    """Bytes that a run wrote, in pieces of any size. A `note` is Paceline's own, on output that is missing."""

    run: RunView
    stream: Literal["stdout", "stderr", "note"]
    data: bytes


class OutputReader:
    def __init__(self, client: "Client", job: JobView, instance: int | None) -> None:
        self._client = client
        self._job = job
        self._reference = job.uid or job.name
        self._instance = instance
        self._offsets: dict[int, int] = {}
        self._finished: set[int] = set()
        self._unreachable: set[int] = set()

    def so_far(self) -> Iterator[Output]:
        for run in self._unfinished():
            while pieces := self._read(run, wait=0):
                yield from pieces

    def follow(self, on_wait: Callable[[JobView], None] | None) -> Iterator[Output]:
        """Until the job has ended and all is read. Runs are listed after the job, so none can be missed."""
        job = self._job
        while (runs := self._unfinished()) or job.finished is None:
            # A lone run is polled on its node, where news arrive at once.
            wait = _LOOK_AGAIN_SECONDS if len(runs) == 1 else 0
            pieces = [piece for run in runs for piece in self._read(run, wait)]
            yield from pieces
            if not pieces:
                polled = wait and runs[0].id not in self._unreachable
                job = self._client.poll(self._reference, 0 if polled else _LOOK_AGAIN_SECONDS)
                if on_wait and job.state == "pending":
                    on_wait(job)

    def _unfinished(self) -> list[RunView]:
        runs = self._client.runs(self._reference)
        return [run for run in runs if run.id not in self._finished and self._instance in (None, run.instance)]

    def _read(self, run: RunView, wait: float) -> list[Output]:
        if run.id in self._finished:
            return []
        try:
            page = self._client.read_log(self._reference, run.id, offset=self._offsets.get(run.id, 0), wait=wait)
        except ApiError as error:
            if error.code not in ("no_log", "node_unreachable"):
                raise
            if run.state == "ended":
                self._finished.add(run.id)
            if run.id in self._unreachable:
                return []
            self._unreachable.add(run.id)
            return [Output(run, "note", error.reason.encode())]
        self._unreachable.discard(run.id)
        self._offsets[run.id] = page.next_offset
        if page.complete:
            self._finished.add(run.id)
        pieces = [Output(run, piece.stream, piece.data) for piece in page.pieces]
        if page.skipped:
            pieces.insert(0, Output(run, "note", f"{page.skipped} bytes of output were rotated away.".encode()))
        return pieces

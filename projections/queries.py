"""Reading the projections, and waiting for them to move."""

import asyncio
import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import attrgetter, itemgetter
from typing import Generic, TypeVar

from msgspec import Struct

from paceline.events.bus.base import Bus
from paceline.events.decisions import Answered
from paceline.events.errors import InputError
from paceline.events.journal import Position, Round
from paceline.projections.filters import JobFilter
from paceline.projections.history import HistoryLine
from paceline.projections.keyframes import Keyframes
from paceline.projections.moment import PRESENT, Moment, check_within
from paceline.projections.past import fold_until
from paceline.projections.series import Series
from paceline.projections.state import Job, State
from paceline.projections.store import PLACE_SIZE, Observer, Projection, job_number, place_of
from paceline.projections.views import JobView, NodeView, RunView, job_view, node_view, run_view

T = TypeVar("T")

_MOMENTS_KEPT = 4  # a page of the dashboard asks several questions of one moment


class Page(Struct, Generic[T]):
    """`next` is the `after` of the following page, if there is one."""

    items: list[T]
    next: str | None = None


class Listing:
    """Queries of a projection as it stands. A name means the latest job to bear it."""

    def __init__(self, projection: Projection) -> None:
        self._projection = projection
        self._moments: dict[Moment, Listing] = {}
        self._travelling = asyncio.Lock()

    @property
    def position(self) -> Position:
        return self._projection.position

    @property
    def state(self) -> State:
        return self._projection.state

    @property
    def keyframes(self) -> Keyframes:
        return self._projection.keyframes

    async def at(self, bus: Bus, moment: Moment) -> "Listing":
        """The same queries, of the past. Raises `InputError` for a moment that the journal does not reach."""
        check_within(moment, self.keyframes.began, self.position.seq)
        if moment == PRESENT or not moment.precedes(self.state.cell.seq, self.state.cell.time):
            return self
        async with self._travelling:
            past = self._moments.pop(moment, None) or await self._travel(bus, moment)
            self._moments[moment] = past
            if len(self._moments) > _MOMENTS_KEPT:
                del self._moments[next(iter(self._moments))]
        return past

    async def _travel(self, bus: Bus, moment: Moment) -> "Listing":
        state, position = self.keyframes.before(moment)
        position = await fold_until(bus, state, position, moment)
        if moment.time is not None:
            state.cell.time = moment.time
        return Listing(self._projection.as_of(state, position))

    def jobs(self, states: Collection[str] = ()) -> list[JobView]:
        """Live, ended and rejected jobs, oldest first, all at once. A server uses `search`, which gives pages."""
        wanted = JobFilter(states=tuple(states))
        return [view for _, view in self.job_rows(None, live_only=wanted.live_only) if wanted.matches(view)]

    def job_rows(
        self, after: str | None, *, live_only: bool = False, newest_first: bool = False
    ) -> Iterator[tuple[str, JobView]]:
        """Each job after a place, with its own. Read them before another round is folded."""
        start, projection = _parse_place(after), self._projection
        sources = [self._live_jobs(start, newest_first)]
        if not live_only:
            sources.append(projection.past_jobs_before(start) if newest_first else projection.past_jobs(start))
        return ((place.hex(), view) for place, view in heapq.merge(*sources, key=itemgetter(0), reverse=newest_first))

    def _live_jobs(self, after: bytes, newest_first: bool) -> Iterator[tuple[bytes, JobView]]:
        numbers = list(self.state.jobs)
        if newest_first:
            numbers = (numbers[: bisect_left(numbers, after, key=place_of)] if after else numbers)[::-1]
        else:
            numbers = numbers[bisect_right(numbers, after, key=place_of) :]
        return ((place_of(number), job_view(self.state.jobs[number])) for number in numbers)

    def live_job(self, reference: str) -> Job | None:
        return self.state.find_job(reference)

    def job(self, reference: str) -> JobView | None:
        live = self.live_job(reference)
        return job_view(live) if live else self._projection.past_job(reference)

    def runs(self, reference: str, last: int | None = None) -> list[RunView] | None:
        """With `last`, only that many: the latest to start of the live ones, and then the latest to end."""
        job = self.job(reference)
        if job is None:
            return None
        return sorted(
            self._runs_of(job) if last is None else islice(self._latest_runs(job), last), key=attrgetter("id")
        )

    def _latest_runs(self, job: JobView) -> Iterator[RunView]:
        if number := job_number(job.uid or ""):
            if live := self.state.jobs.get(number):
                yield from (run_view(job.name, run) for run in reversed(live.runs.values()))
            yield from self._projection.ended_runs(number, job.name, newest_first=True)

    def run(self, reference: str, run: int) -> RunView | None:
        live = self.live_job(reference)
        if live and run in live.runs:
            return run_view(live.name, live.runs[run])
        job = self.job(reference)
        return next((each for each in self._runs_of(job) if each.id == run), None) if job else None

    def _runs_of(self, job: JobView) -> Iterator[RunView]:
        if number := job_number(job.uid or ""):
            yield from self._projection.ended_runs(number, job.name)
            if live := self.state.jobs.get(number):
                yield from (run_view(job.name, run) for run in live.runs.values())

    def history(self, reference: str, last: int | None = None) -> list[HistoryLine] | None:
        job = self.job(reference)
        if job is None:
            return None
        if number := job_number(job.uid or ""):
            return self._projection.history(number, last)
        return self._projection.rejection(job.name)

    def nodes(self) -> list[NodeView]:
        """In order of name."""
        return [node_view(self.state, node) for _, node in sorted(self.state.nodes.items())]

    def node(self, name: str) -> NodeView | None:
        node = self.state.nodes.get(name)
        return node_view(self.state, node) if node else None

    def answer(self, principal: str, request: str, digest: str | None = None) -> tuple[int, Answered] | None:
        """The latest answer to a request id, with its round. With `digest`, the latest to that content."""
        found = [each for each in self._projection.answers(principal, request) if digest in (None, each[1].digest)]
        return max(found, key=itemgetter(0), default=None)


class Queries(Listing):
    """Queries of a projection that follows the journal. No wait has a timeout of its own.

    `barrier` returns once all that the journal had committed at its call is folded.
    """

    def __init__(self, projection: Projection, barrier: Callable[[], Awaitable[None]]) -> None:
        super().__init__(projection)
        self.barrier = barrier
        self._waiting: dict[Hashable, set[asyncio.Future[None]]] = {}

    @property
    def series(self) -> Series:
        return self._projection.series

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self._projection.observers.append(observer)
        try:
            yield
        finally:
            self._projection.observers.remove(observer)

    def fold(self, each: Round) -> None:
        ended = self._projection.apply(each)
        if not self._waiting:
            return
        self._wake(None)
        for job in ended:
            self._wake(job.uid)
        for event in each.decisions:
            if isinstance(event, Answered):
                self._wake((event.principal, event.request))

    async def changed(self) -> None:
        await self._wait_for(None)

    async def reached(self, seq: int) -> None:
        while self.position.seq < seq:
            await self.changed()

    async def answered(
        self, principal: str, request: str, *, digest: str | None = None, since: int = -1
    ) -> tuple[int, Answered]:
        """Wait for an answer in a round after `since`."""
        while (found := self.answer(principal, request, digest)) is None or found[0] <= since:
            await self._wait_for((principal, request))
        return found

    async def ended(self, reference: str) -> JobView | None:
        """Wait for the end of the job that the reference means now."""
        if live := self.live_job(reference):
            reference = live.uid
            await self._wait_for(reference)
        return self.job(reference)

    async def _wait_for(self, subject: Hashable) -> None:
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiting = self._waiting.setdefault(subject, set())
        waiting.add(woken)
        try:
            await woken
        finally:
            waiting.discard(woken)
            if not waiting:
                del self._waiting[subject]

    def _wake(self, subject: Hashable) -> None:
        for woken in self._waiting.get(subject, ()):
            if not woken.done():
                woken.set_result(None)


def _parse_place(after: str | None) -> bytes:
    if after is None:
        return b""
    try:
        place = bytes.fromhex(after)
    except ValueError:
        place = b""
    if len(place) != PLACE_SIZE:
        raise InputError(f"after={after!r} is not a place in the list of jobs. Pass what the page before gave.")
    return place

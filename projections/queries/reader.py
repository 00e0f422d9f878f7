"""Reading the projections, and waiting for them to move."""

import asyncio
import copy
import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Awaitable, Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from operator import attrgetter, itemgetter

from paceline.events.bus.base import Bus
from paceline.events.decisions import Answered
from paceline.events.errors import InputError
from paceline.events.journal import Position, Round
from paceline.events.wire.views import HistoryLine, JobView, NodeView, RunView
from paceline.projections.queries.answers import AwaitedAnswers
from paceline.projections.queries.filters import JobFilter
from paceline.projections.queries.viewers import JOURNAL_HOLDER, STRANGER, Viewer
from paceline.projections.state import Job
from paceline.projections.state.names import Namesake, choose, job_number, parse_reference
from paceline.projections.store.projection import PLACE_SIZE, Observer, Projection, place_of
from paceline.projections.timeline.moment import PRESENT, Moment, check_within
from paceline.projections.timeline.past import fold_until
from paceline.projections.views.entities import job_view, node_view, run_view

_MOMENTS_KEPT = 4  # a page of the dashboard asks several questions of one moment


class Listing:
    """Queries of a projection as it stands. A bare name that could mean several jobs raises `AmbiguousNameError`."""

    def __init__(self, projection: Projection, viewer: Viewer = JOURNAL_HOLDER) -> None:
        self._projection, self.viewer = projection, viewer
        self.state, self.keyframes, self.series = projection.state, projection.keyframes, projection.series
        self._moments: dict[Moment, Listing] = {}
        self._travelling = asyncio.Lock()

    @property
    def position(self) -> Position:
        return self._projection.position

    def seen_by(self, viewer: Viewer) -> "Listing":
        listing = copy.copy(self)
        listing.viewer = viewer
        return listing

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
        return past.seen_by(self.viewer)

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
        """The jobs after a place in the order of submission, each with its place. Read them before the next round."""
        start, projection = _parse_place(after), self._projection
        sources = [self._live_jobs(start, newest_first)]
        if not live_only:
            sources.append(projection.past_jobs_before(start) if newest_first else projection.past_jobs(start))
        rows = heapq.merge(*sources, key=itemgetter(0), reverse=newest_first)
        return ((place.hex(), self.viewer.job(view)) for place, view in rows)

    def _live_jobs(self, after: bytes, newest_first: bool) -> Iterator[tuple[bytes, JobView]]:
        numbers = list(self.state.jobs)
        if newest_first:
            numbers = (numbers[: bisect_left(numbers, after, key=place_of)] if after else numbers)[::-1]
        else:
            numbers = numbers[bisect_right(numbers, after, key=place_of) :]
        return ((place_of(number), job_view(self.state.jobs[number])) for number in numbers)

    def namesakes(self, name: str) -> list[Namesake]:
        return self.state.namesakes(name) + self._projection.namesakes(name)

    def _find(self, written: str) -> tuple[int, ...] | None:
        reference = parse_reference(written)
        if reference.uid:
            return job_number(reference.uid) or 0, 0, 0
        chosen = choose(reference, self.namesakes(reference.name), self.viewer.name)
        return chosen and chosen.order

    def live_job(self, reference: str) -> Job | None:
        if job_number(reference):
            return self.state.job_with_uid(reference)
        view = self.job(reference)
        return self.state.job_with_uid(view.uid) if view and view.uid else None

    def job(self, reference: str) -> JobView | None:
        view = self._job_at(order) if (order := self._find(reference)) else None
        return view if view and ("@" not in reference or view.uid == reference) else None

    def last_rejected(self, name: str) -> JobView | None:
        latest = max((each for each in self._projection.namesakes(name) if not each.uid), default=None)
        return self._job_at(latest.order) if latest else None

    def _job_at(self, order: tuple[int, ...]) -> JobView | None:
        number, rejected_in, _ = order
        live = None if rejected_in else self.state.jobs.get(number)
        view = job_view(live) if live else self._projection.past_job(order)
        return view and self.viewer.job(view)

    def runs(self, reference: str, last: int | None = None) -> list[RunView] | None:
        """With `last`, only that many: the latest to start of the live ones, and then the latest to end."""
        job = self.job(reference)
        if job is None:
            return None
        live = self.state.job_with_uid(job.uid or "")
        latest = (run_view(job.name, run) for run in (reversed(live.runs.values()) if live else ()))
        return sorted(islice(chain(latest, self._ended_runs(job, last is not None)), last), key=attrgetter("id"))

    def run(self, reference: str, run: int) -> RunView | None:
        live = self.live_job(reference)
        if live and run in live.runs:
            return run_view(live.name, live.runs[run])
        job = self.job(reference)
        return next((each for each in self._ended_runs(job) if each.id == run), None) if job else None

    def _ended_runs(self, job: JobView, newest_first: bool = False) -> Iterator[RunView]:
        if number := job_number(job.uid or ""):
            yield from self._projection.ended_runs(number, job.name, self.viewer.is_insider(job), newest_first)

    def history(self, reference: str, last: int | None = None) -> list[HistoryLine] | None:
        job = self.job(reference)
        if job is None:
            return None
        if number := job_number(job.uid or ""):
            lines = self._projection.history(number, last)
        else:
            lines = self._projection.rejection(self._find(reference) or ())
        is_insider = self.viewer.is_insider(job)
        return [self.viewer.line(line, is_insider) for line in lines]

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

    `barrier` returns once all that the journal had committed at its call is folded. Callers share it, so it
    shows what a stranger may see: use `seen_by`.
    """

    def __init__(self, projection: Projection, barrier: Callable[[], Awaitable[None]]) -> None:
        super().__init__(projection, STRANGER)
        self.barrier = barrier
        self.awaited = AwaitedAnswers()
        self._waiting: dict[Hashable, set[asyncio.Future[None]]] = {}

    @contextmanager
    def observed_by(self, observer: Observer) -> Iterator[None]:
        self._projection.observers.append(observer)
        try:
            yield
        finally:
            self._projection.observers.remove(observer)

    def fold(self, each: Round) -> None:
        ended = self._projection.apply(each)
        self.awaited.see(each)
        if not self._waiting:
            return
        self._wake(None)
        for job in ended:
            self._wake(job.uid)

    async def changed(self) -> None:
        await self._wait_for(None)

    async def reached(self, seq: int) -> None:
        while self.position.seq < seq:
            await self.changed()

    async def ended(self, uid: str) -> None:
        if self.state.job_with_uid(uid):
            await self._wait_for(uid)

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

"""Queries that read the whole state. They run in a thread, on a copy that is taken once for each position."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import TypeVar

import msgspec

from paceline.events.journal import Position
from paceline.events.wire.views import Explanation, PoolView
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.explain import cache_of, explain_live, pools_of
from paceline.projections.queries.node_map import MapBuilder
from paceline.projections.queries.reader import Listing
from paceline.projections.state import WAITING, Job, Node, Pool, State

T = TypeVar("T")

IDLE_PER_WORK = 9  # dashboards and scrapes, however many, keep the thread busy for a tenth of the time
_LONGEST_COOLDOWN = 30.0  # seconds; the first snapshot of a process may include compiling
_PAST_KEPT = 2
_DECODED_AT_A_TIME = 500  # a decoder holds the interpreter until it returns
_encode = msgspec.msgpack.Encoder().encode


def pack_state(state: State) -> Callable[[], State]:
    """Packs the state, which is quick and must be done on the loop. The function returned unpacks it in any thread."""
    cell = msgspec.structs.replace(state.cell)
    jobs, nodes, pools = (_packed(each.values()) for each in (state.jobs, state.nodes, state.pools))
    return lambda: State.restore(cell, _unpacked(jobs, Job), _unpacked(nodes, Node), _unpacked(pools, Pool))


def _packed(entities: Iterable[object]) -> list[bytes]:
    remaining = iter(entities)
    return [_encode(some) for some in iter(lambda: list(islice(remaining, _DECODED_AT_A_TIME)), [])]


def _unpacked(parts: list[bytes], kind: type[T]) -> list[T]:
    decode = msgspec.msgpack.Decoder(list[kind]).decode  # type: ignore[valid-type]
    return [entity for part in parts for entity in decode(part)]


class Snapshot:
    """A copy of the state. Apart from `position`, only the thread of `SnapshotReader` may use it."""

    def __init__(self, position: Position, load: Callable[[], State]) -> None:
        self.position, self._load = position, load
        self.taken_at = time.monotonic()
        self.work = 0.0

    @cached_property
    def state(self) -> State:
        return self._load()

    @cached_property
    def cache(self) -> Cache:
        return cache_of(self.state)

    @cached_property
    def pools(self) -> list[PoolView]:
        return pools_of(self.cache)

    @cached_property
    def map_builder(self) -> MapBuilder:
        return MapBuilder(self.state)

    @cached_property
    def waiting_since(self) -> dict[str, list[int]]:
        """By pool, for each job that has an instance waiting for room."""
        found: dict[str, list[int]] = {}
        for job in self.state.jobs.values():
            if WAITING in job.slots and not (job.after or job.ending or (job.training and job.runs)):
                found.setdefault(job.spec.pool, []).append(job.waiting_since)
        return found

    @cached_property
    def jobs(self) -> dict[str, int]:
        """By state. A schedule is neither pending nor running."""
        states = Counter("scheduled" if job.spec.schedule else job.state for job in self.state.jobs.values())
        return {name: states[name] for name in ("pending", "running", "scheduled")}

    @cached_property
    def nodes(self) -> dict[str, int]:
        conditions = Counter(plot.condition for plot in self.map_builder.plots)
        return {"ready": conditions["ready"], "closed": conditions["closed"], "lost": conditions["lost"]}

    def explain(self, uid: str, whole: bool, now: int = 0) -> Explanation | None:
        """An idle cell has no rounds, so `now` may be long after the state's own time."""
        job, cache, cell = self.state.job_with_uid(uid), self.cache, self.state.cell
        then, cell.time = cell.time, max(cell.time, now)
        try:
            return explain_live(cache, job, whole) if job else None
        finally:
            cell.time = then


class SnapshotReader:
    def __init__(self, present: Listing) -> None:
        self._present = present
        self._latest: Snapshot | None = None
        self._past: dict[tuple[int, int], Snapshot] = {}
        self._thread = ThreadPoolExecutor(1, "snapshot")
        self._lock = asyncio.Lock()

    async def ask(
        self, listing: Listing, question: Callable[[Snapshot], T], *, may_lag: bool = False
    ) -> tuple[T, Position]:
        """The answer, and the position that it reflects. With `may_lag`, a large cell may reuse an older snapshot."""
        seq = listing.position.seq
        async with self._lock:
            snapshot = (
                self._of_present(seq, may_lag) if listing.state is self._present.state else self._of_past(listing)
            )

            def answer() -> T:
                began = time.thread_time()
                try:
                    return question(snapshot)
                finally:
                    snapshot.work += time.thread_time() - began

            return await asyncio.get_running_loop().run_in_executor(self._thread, answer), snapshot.position

    def _of_present(self, seq: int, may_lag: bool) -> Snapshot:
        latest = self._latest
        if latest and (latest.position.seq >= seq or (may_lag and _in_cooldown(latest))):
            return latest
        self._latest = Snapshot(self._present.position, pack_state(self._present.state))
        return self._latest

    def _of_past(self, listing: Listing) -> Snapshot:
        state = listing.state
        key = state.cell.seq, state.cell.time
        self._past[key] = snapshot = self._past.pop(key, None) or Snapshot(listing.position, lambda: state)
        if len(self._past) > _PAST_KEPT:
            del self._past[next(iter(self._past))]
        return snapshot


def _in_cooldown(snapshot: Snapshot) -> bool:
    return time.monotonic() - snapshot.taken_at < min((1 + IDLE_PER_WORK) * snapshot.work, _LONGEST_COOLDOWN)

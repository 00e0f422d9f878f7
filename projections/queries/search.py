"""Filtered pages of jobs and nodes. A search may read a million rows, so it gives way to other tasks as it goes."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

from paceline.events.wire.bodies import Page
from paceline.events.wire.views import JobView, NodeView
from paceline.projections.queries.filters import JobFilter, NodeFilter
from paceline.projections.queries.reader import Listing

T = TypeVar("T")

ROWS_AT_A_TIME = 1000


async def search_jobs(
    listing: Listing, wanted: JobFilter, after: str | None, limit: int, *, newest_first: bool = False
) -> Page[JobView]:
    return await _search(lambda after: listing.job_rows(after, wanted, newest_first=newest_first), after, limit)


async def search_nodes(listing: Listing, wanted: NodeFilter, after: str | None, limit: int) -> Page[NodeView]:
    names = sorted(listing.state.nodes)

    def rows(after: str | None) -> Iterator[tuple[str, NodeView | None]]:
        for index in range(bisect_right(names, after or ""), len(names)):
            if view := listing.node(names[index]):
                yield view.name, view if wanted.matches(view) else None

    return await _search(rows, after, limit)


async def _search(
    rows: Callable[[str | None], Iterable[tuple[str, T | None]]], after: str | None, limit: int
) -> Page[T]:
    """Rounds are folded while this yields, so each batch of rows takes a new iterator, starting from a key."""
    found: list[T] = []
    last = None
    while True:
        read = 0
        for after, view in islice(rows(after), ROWS_AT_A_TIME):  # noqa: B020
            read += 1
            if view is not None:
                if len(found) == limit:
                    return Page(found, last)
                found.append(view)
                last = after
        if read < ROWS_AT_A_TIME:
            return Page(found)
        await asyncio.sleep(0)

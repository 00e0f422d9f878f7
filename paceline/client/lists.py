"""The client's lists of jobs and nodes: whole, a page at a time, or watched."""

from collections.abc import Iterator, Sequence
from typing import TypedDict, TypeVar, Unpack

import msgspec

from paceline.client.transport import Transport
from paceline.events.wire.bodies import Page, Update
from paceline.events.wire.views import JobView, NodeView, PoolView

T = TypeVar("T")

_PARAMETERS = {"states": "state", "labels": "label", "text": "text", "pool": "pool", "owner": "owner"}


class NodeFilters(TypedDict, total=False):
    """A label is `KEY=VALUE`, or `KEY` for any value. Each word of `text` must occur somewhere."""

    states: Sequence[str]
    labels: Sequence[str]
    text: str | None


class JobFilters(NodeFilters, total=False):
    """A pool includes those below it."""

    pool: str | None
    owner: str | None


class Lists:
    _transport: Transport
    _at: str | None

    @property
    def seq(self) -> int | None:
        """The journal position that this thread's latest answer reflected."""
        return getattr(self._transport.latest, "seq", None)

    def jobs(self, **filters: Unpack[JobFilters]) -> list[JobView]:
        """Live and ended jobs, oldest first."""
        return self._pages("/v1/jobs", list[JobView], _query(filters))

    def nodes(self, **filters: Unpack[NodeFilters]) -> list[NodeView]:
        return self._pages("/v1/nodes", list[NodeView], _query(filters))

    def jobs_page(
        self, *, limit: int, after: str | None = None, newest_first: bool = False, **filters: Unpack[JobFilters]
    ) -> Page[JobView]:
        place = {"limit": limit, "after": after, "order": "newest" if newest_first else None}
        return self._page("/v1/jobs", list[JobView], _query(filters) | place)

    def nodes_page(self, *, limit: int, after: str | None = None, **filters: Unpack[NodeFilters]) -> Page[NodeView]:
        return self._page("/v1/nodes", list[NodeView], _query(filters) | {"limit": limit, "after": after})

    def watch_jobs(self, **filters: Unpack[JobFilters]) -> Iterator[Update[JobView]]:
        """All that matches, and then each change, for ever. After a lost connection it begins again, with `reset`."""
        return self._watch("/v1/watch/jobs", Update[JobView], _query(filters))

    def watch_nodes(self, **filters: Unpack[NodeFilters]) -> Iterator[Update[NodeView]]:
        return self._watch("/v1/watch/nodes", Update[NodeView], _query(filters))

    def watch_pools(self) -> Iterator[Update[PoolView]]:
        return self._watch("/v1/watch/pools", Update[PoolView], {})

    def _watch(self, path: str, shape: type[Update[T]], query: dict[str, object]) -> Iterator[Update[T]]:
        for line in self._transport.lines(path, query | {"at": self._at}):
            update = msgspec.json.decode(line, type=shape)
            if update.items or update.gone or update.reset:
                yield update

    def _page(self, path: str, shape: type[list[T]], query: dict[str, object]) -> Page[T]:
        reply = self._transport.call(path, {"at": self._at} | query)
        return Page(reply.decode(shape), reply.next_page)

    def _pages(self, path: str, shape: type[list[T]], query: dict[str, object]) -> list[T]:
        found: list[T] = []
        while True:
            page = self._page(path, shape, query)
            found += page.items
            if page.next is None:
                return found
            query = query | {"after": page.next}


def _query(filters: NodeFilters) -> dict[str, object]:
    if unknown := filters.keys() - _PARAMETERS.keys():
        raise TypeError(f"There is no filter {min(unknown)!r}. The filters are {', '.join(_PARAMETERS)}.")
    return {_PARAMETERS[name]: value for name, value in filters.items()}

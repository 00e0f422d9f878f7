"""Rebuilding the projections from the journal alone, with the fold and the queries that a server uses."""

import asyncio
import tempfile
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from msgspec import Struct

from paceline.events.bus.base import Bus
from paceline.events.journal import Position
from paceline.events.journal_reader import read_rounds
from paceline.processors.core.insight import pool_views
from paceline.projections.queries import Listing
from paceline.projections.store import open_projection
from paceline.projections.views import JobView, NodeView, PoolView
from paceline.server.buses import read_only_bus

ROUNDS_PER_SAVE = 1000


class Replayed(Struct):
    jobs: list[JobView]
    nodes: list[NodeView]
    pools: list[PoolView]
    position: Position


def replay(
    data: Path,
    broker: str | None,
    cell: str,
    *,
    until_seq: int | None = None,
    until_time: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Replayed:
    async def open_and_replay() -> Replayed:
        async with read_only_bus(data, broker, cell) as bus:
            return await replay_bus(bus, until_seq=until_seq, until_time=until_time, progress=progress)

    return asyncio.run(open_and_replay())


async def replay_bus(
    bus: Bus,
    *,
    until_seq: int | None = None,
    until_time: int | None = None,
    progress: Callable[[int], None] | None = None,
) -> Replayed:
    """Both limits include the round that they name. `progress` is told each round's position."""
    with tempfile.TemporaryDirectory(prefix="paceline-replay-") as scratch:
        async with open_projection(bus, Path(scratch)) as projection:
            async with aclosing(read_rounds(bus)) as rounds:
                async for each in rounds:
                    if _past(each.seq, until_seq) or _past(each.time, until_time):
                        break
                    projection.apply(each)
                    if projection.unsaved_rounds >= ROUNDS_PER_SAVE:
                        projection.save()
                    if progress:
                        progress(each.seq)
            listing = Listing(projection)
            return Replayed(listing.jobs().items, listing.nodes().items, pool_views(listing.state), listing.position)


def _past(value: int, limit: int | None) -> bool:
    return limit is not None and value > limit

"""Rebuilding the projections from the journal alone, with the fold and the queries that a server uses."""

import tempfile
from contextlib import aclosing
from pathlib import Path

from msgspec import Struct

from paceline.audit.index import ROUNDS_PER_SAVE, catch_up
from paceline.events.bus.base import Bus
from paceline.events.journal import Position
from paceline.events.journal.reader import Progress, read_rounds
from paceline.events.wire.views import JobView, NodeView, PoolView
from paceline.processors.core.explain import pools_of, snapshot
from paceline.projections.queries.reader import Listing
from paceline.projections.store.projection import Projection, open_projection
from paceline.projections.timeline.moment import PRESENT, Moment


class Replayed(Struct):
    jobs: list[JobView]
    nodes: list[NodeView]
    pools: list[PoolView]
    position: Position


async def replay_bus(bus: Bus, moment: Moment = PRESENT, progress: Progress | None = None) -> Replayed:
    with tempfile.TemporaryDirectory(prefix="paceline-replay-") as scratch:
        async with open_projection(bus, Path(scratch)) as projection:
            if moment == PRESENT:
                await _fold_all(projection, bus, progress)
            else:
                await catch_up(projection, bus, moment, progress)
            listing = await Listing(projection).at(bus, moment)
            return Replayed(listing.jobs(), listing.nodes(), pools_of(snapshot(listing.state)), listing.position)


async def _fold_all(projection: Projection, bus: Bus, progress: Progress | None) -> None:
    async with aclosing(read_rounds(bus, progress=progress)) as rounds:
        async for whole in rounds:
            projection.apply_for_listings(whole)
            if projection.unsaved_rounds >= ROUNDS_PER_SAVE:
                projection.save()

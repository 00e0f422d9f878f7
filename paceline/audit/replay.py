"""Rebuilding the projections from the journal alone, with the fold and the queries that a server uses."""

import tempfile
from pathlib import Path

from msgspec import Struct

from paceline.audit.index import catch_up
from paceline.events.bus.base import Bus
from paceline.events.journal import Position
from paceline.events.journal.reader import Progress
from paceline.events.wire.views import JobView, NodeView, PoolView
from paceline.processors.core.explain import cache_of, pools_of
from paceline.projections.queries.reader import Listing
from paceline.projections.store.projection import open_projection
from paceline.projections.timeline.moment import PRESENT, Moment


class Replayed(Struct):
    jobs: list[JobView]
    nodes: list[NodeView]
    pools: list[PoolView]
    position: Position


async def replay_bus(bus: Bus, moment: Moment = PRESENT, progress: Progress | None = None) -> Replayed:
    with tempfile.TemporaryDirectory(prefix="paceline-replay-") as scratch:
        async with open_projection(bus, Path(scratch)) as projection:
            apply = projection.apply_for_listings if moment == PRESENT else projection.apply
            await catch_up(projection, apply, bus, moment, progress)
            listing = await Listing(projection).at(bus, moment)
            return Replayed(listing.jobs(), listing.nodes(), pools_of(cache_of(listing.state)), listing.position)

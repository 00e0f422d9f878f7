"""Rebuilding the projections from the journal alone, with the fold and the queries that a server uses."""

import tempfile
from pathlib import Path

from msgspec import Struct

from paceline.audit.index import catch_up
from paceline.events.bus.base import Bus
from paceline.events.journal import Position
from paceline.events.journal_reader import Progress
from paceline.processors.core.insight import pool_views
from paceline.projections.moment import PRESENT, Moment
from paceline.projections.queries import Listing
from paceline.projections.store import open_projection
from paceline.projections.views import JobView, NodeView, PoolView


class Replayed(Struct):
    jobs: list[JobView]
    nodes: list[NodeView]
    pools: list[PoolView]
    position: Position


async def replay_bus(bus: Bus, moment: Moment = PRESENT, progress: Progress | None = None) -> Replayed:
    with tempfile.TemporaryDirectory(prefix="paceline-replay-") as scratch:
        async with open_projection(bus, Path(scratch)) as projection:
            await catch_up(projection, bus, moment, progress)
            listing = await Listing(projection).at(bus, moment)
            return Replayed(listing.jobs().items, listing.nodes().items, pool_views(listing.state), listing.position)

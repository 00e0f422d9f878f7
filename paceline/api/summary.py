"""What the overview, the map and the gauges show. It takes as long as there are nodes and pools, however many jobs."""

from collections import Counter
from typing import NamedTuple

from paceline.events.journal import Position
from paceline.events.specs import Resources
from paceline.events.wire.views import PoolView
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.explain import held_by_node
from paceline.projections.queries.node_map import MapBuilder
from paceline.projections.store.census import Census
from paceline.projections.store.series import RESOURCES


class Summary(NamedTuple):
    """It shares nothing that changes with the state."""

    position: Position
    pools: list[PoolView]
    map_builder: MapBuilder
    nodes: dict[str, int]  # by condition
    excluded_nodes: int
    jobs: dict[str, int]  # by state. A schedule is neither pending nor running
    runs: int
    queues: dict[str, tuple[int, int]]  # by pool: how many jobs wait for resources, and since when the first has
    used: Resources
    capacity: Resources
    preemption: bool


def summary_of(position: Position, cache: Cache, census: Census, pools: list[PoolView]) -> Summary:
    state = cache.state
    map_builder = MapBuilder(state, held_by_node(cache))
    conditions = Counter(plot.condition for plot in map_builder.plots)
    running, scheduled = census.running_jobs, len(state.scheduled)
    names = RESOURCES if state.nodes else ()
    return Summary(
        position=position,
        pools=pools,
        map_builder=map_builder,
        nodes={"ready": conditions["ready"], "closed": conditions["closed"], "lost": conditions["lost"]},
        excluded_nodes=len(cache.index.excluded),
        jobs={"pending": len(state.jobs) - running - scheduled, "running": running, "scheduled": scheduled},
        runs=len(state.runs),
        queues=census.queues(),
        used={name: census.used.get(name, 0) for name in names},
        capacity={
            name: census.capacity.get(name, 0) for name in (names if conditions["lost"] < len(state.nodes) else ())
        },
        preemption=state.cell.settings.preemption,
    )

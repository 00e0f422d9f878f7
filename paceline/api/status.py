"""GET /v1/status: whether the cell can take work, and what an operator should know of it."""

import asyncio
from collections import Counter
from functools import cache
from importlib import metadata
from typing import NamedTuple

from paceline.api.calls import Call, Params
from paceline.api.status_wire import Status
from paceline.events.bus.base import BusUnavailableError
from paceline.events.bus.topics import Partition
from paceline.events.units import json_resources
from paceline.projections.views import node_condition

_STATUS_SECONDS = 3


class _Flow(NamedTuple):
    lag: int
    backlog: int
    has_scheduler: bool


@cache
def version() -> str:
    return metadata.version("paceline")


async def get_status(call: Call, params: Params) -> Status:
    """Say whether the cluster can take work. It answers even while the broker does not."""
    flow = await _measure_flow(call)
    state, position = call.queries.state, call.queries.position
    nodes_up = [node.spec for node in state.nodes.values() if node.up]
    capacity: Counter[str] = Counter()
    for node in nodes_up:
        capacity.update(node.resources)
    running = sum(bool(job.runs) for job in state.jobs.values())
    leader = position.leader if flow is None or flow.has_scheduler else ""
    reason = _why_not_ready(flow, leader, len(nodes_up))
    return Status(
        ready=reason is None,
        reason=reason,
        version=version(),
        cell=call.bus.topics.cell,
        leader=leader or None,
        epoch=position.epoch,
        seq=position.seq,
        lag=flow.lag if flow else None,
        backlog=flow.backlog if flow else None,
        nodes={"ready": 0, "lost": 0} | Counter(map(node_condition, state.nodes.values())),
        jobs={"pending": len(state.jobs) - running, "running": running},
        capacity=json_resources(capacity),
        used=json_resources(dict(sorted((+call.queries.series.used).items()))),
    )


async def _measure_flow(call: Call) -> _Flow | None:
    topics = call.bus.topics
    journal, inputs = Partition(topics.journal), [Partition(topics.requests), Partition(topics.api_requests)]
    try:
        async with asyncio.timeout(_STATUS_SECONDS):
            ends = await call.bus.ends([journal, *inputs])
            has_scheduler = await call.bus.has_candidate()
    except (TimeoutError, BusUnavailableError):
        return None
    try:
        async with asyncio.timeout(_STATUS_SECONDS):
            await call.queries.barrier()
        lag = 0
    except (TimeoutError, BusUnavailableError):
        lag = max(ends[journal] - call.queries.position.offset, 0)
    consumed = call.queries.position.consumed
    backlog = sum(max(ends[source] - consumed.get(source.topic, 0), 0) for source in inputs)
    return _Flow(lag, backlog, has_scheduler)


def _why_not_ready(flow: _Flow | None, leader: str, nodes_up: int) -> str | None:
    if flow is None:
        return "The broker does not answer."
    if flow.lag:
        return "This server is still reading the journal."
    if not leader:
        return "No scheduler leads the cell."
    return None if nodes_up else "No node is ready."

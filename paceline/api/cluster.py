"""The routes for nodes, pools, settings, status and metrics."""

import asyncio
from collections import Counter
from functools import cache
from importlib import metadata
from typing import Annotated, Any, NamedTuple

import msgspec
from aiohttp import web
from msgspec import Meta

from paceline.api.calls import After, At, AtParams, Call, Limit, Params, existing, pool_parameter
from paceline.api.wire import MAX_PAGE, SettingsView, Status
from paceline.events.bus.base import BusUnavailableError
from paceline.events.bus.topics import Partition
from paceline.events.units import json_resources, json_seconds
from paceline.metrics import routes as metrics
from paceline.processors.core.demand import unmet_demand
from paceline.projections.filters import NodeFilter
from paceline.projections.queries import Page
from paceline.projections.search import search_nodes
from paceline.projections.views import Autoscaling, NodeState, NodeView, PoolView, node_condition

_STATUS_SECONDS = 3


class NodeFilterParams(Params):
    state: Annotated[tuple[NodeState, ...], Meta(description="Only nodes in these states.")] = ()
    label: Annotated[tuple[str, ...], Meta(description="Only nodes with all these labels: KEY=VALUE, or KEY.")] = ()
    text: Annotated[str, Meta(description="Words to find in name, address and labels.")] = ""

    @property
    def wanted(self) -> NodeFilter:
        return NodeFilter(states=self.state, labels=self.label, text=self.text)


class NodesParams(NodeFilterParams):
    at: At = ""
    after: After = ""
    limit: Limit = MAX_PAGE


class NodeParams(Params):
    node: str
    at: At = ""


class PoolParams(Params):
    pool: Annotated[str, Meta(description="Its path, as `ml/research` or `%2Fml%2Fresearch`.")]
    at: At = ""


class _Flow(NamedTuple):
    lag: int
    backlog: int
    has_scheduler: bool


@cache
def version() -> str:
    return metadata.version("paceline")


async def list_nodes(call: Call, params: NodesParams) -> Page[NodeView]:
    """List nodes by name."""
    return await search_nodes(await call.view(params.at), params.wanted, params.after or None, params.limit)


async def get_node(call: Call, params: NodeParams) -> NodeView:
    """Get one node."""
    return existing((await call.view(params.at)).node(params.node), "node", params.node)


async def list_pools(call: Call, params: AtParams) -> list[PoolView]:
    """List pools, with what each is entitled to, uses and waits for."""
    return await call.survey(await call.view(params.at), lambda survey: survey.pools)


async def get_pool(call: Call, params: PoolParams) -> PoolView:
    """Get one pool."""
    name = pool_parameter(params.pool)
    pools = {pool.name: pool for pool in await list_pools(call, AtParams(params.at))}
    return existing(pools.get(name), "pool", name)


async def get_autoscaling(call: Call, params: Params) -> Autoscaling:
    """Get the unmet demand by node shape, and the nodes that are safe to remove."""
    return await call.survey(await call.view(""), lambda survey: unmet_demand(survey.world))


async def get_settings(call: Call, params: AtParams) -> SettingsView:
    """Get the settings in force."""
    settings = (await call.view(params.at)).state.cell.settings
    shown: dict[str, Any] = {}
    for field in msgspec.structs.fields(SettingsView):
        value = getattr(settings, field.name)
        shown[field.name] = json_seconds(value) if field.type is float else value
    return SettingsView(**shown)


async def get_metrics(call: Call, params: Params) -> web.Response:
    """Get this process's metrics, and the cell's, for Prometheus."""
    return await metrics.get_metrics(call.request)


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

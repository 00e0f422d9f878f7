"""What the API role adds to its process's metrics."""

import time
from collections.abc import Iterable

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from paceline.api.calls import SURVEYOR
from paceline.events.bus.topics import Partition, Topics
from paceline.metrics.cell import cell_gauges
from paceline.metrics.monitor import Monitor
from paceline.metrics.routes import MONITOR
from paceline.projections.queries import Queries

_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 5, 30)


def instrument(app: web.Application, monitor: Monitor, queries: Queries, topics: Topics) -> None:
    registry = monitor.registry
    calls = Counter("paceline_http_calls_total", "Calls answered.", ["route", "status"], registry=registry)
    durations = Histogram(
        "paceline_http_duration_seconds", "Time to answer a call.", ["route"], buckets=_BUCKETS, registry=registry
    )

    @web.middleware
    async def count(request: web.Request, handler: Handler) -> web.StreamResponse:
        began, resource = time.monotonic(), request.match_info.route.resource
        response = await handler(request)
        route = resource.canonical if resource else "unknown"
        calls.labels(route, response.status).inc()
        if not response.prepared:
            durations.labels(route).observe(time.monotonic() - began)
        return response

    async def backlog() -> Iterable[Metric]:
        gauge = GaugeMetricFamily("paceline_backlog_offsets", "What no round has taken yet.", labels=["topic"])
        inputs = [topics.requests, topics.api_requests, topics.reports, topics.signals]
        for partition, end in (await monitor.ends([Partition(topic) for topic in inputs]) or {}).items():
            taken = queries.position.consumed.get(partition.topic, 0)
            gauge.add_metric([partition.topic.removeprefix(f"{topics.cell}.")], max(0, end - taken))
        return [gauge]

    async def cell() -> Iterable[Metric]:
        return (await app[SURVEYOR].ask(queries, cell_gauges, may_lag=True))[0]

    app[MONITOR] = monitor
    app.middlewares.insert(0, count)
    monitor.sources += [backlog, cell]

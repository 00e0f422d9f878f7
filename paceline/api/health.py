"""Health and metrics over HTTP: on the API's port, and on a port of their own for any role."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from paceline.api.problems import json_response
from paceline.events.wire.bodies import HEALTH_PATH, METRICS_PATH, READY_PATH, Health, Readiness
from paceline.metrics.monitor import Monitor

MONITOR = web.AppKey("monitor", Monitor)


async def get_health(request: web.Request) -> web.Response:
    return json_response(Health(alive=True))


async def get_readiness(request: web.Request) -> web.Response:
    unready = await request.app[MONITOR].unready()
    return json_response(Readiness(ready=not unready, reasons=unready), 503 if unready else 200)


async def get_metrics(request: web.Request) -> web.Response:
    body = await request.app[MONITOR].exposition()
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@asynccontextmanager
async def serving_metrics(monitor: Monitor, listener: socket.socket) -> AsyncIterator[None]:
    app = web.Application()
    app[MONITOR] = monitor
    app.add_routes(
        [web.get(HEALTH_PATH, get_health), web.get(READY_PATH, get_readiness), web.get(METRICS_PATH, get_metrics)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()

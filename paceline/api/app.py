"""The aiohttp application."""

from aiohttp import web
from aiohttp.typedefs import Handler

from paceline.api.auth import ADMIN, Principal, Tokens
from paceline.api.calls import Call, Route, params_reader
from paceline.api.openapi import openapi_document
from paceline.api.problems import json_response, problems_as_json
from paceline.api.routes import HEALTH_PATH, OPENAPI_PATH, ROUTES
from paceline.api.wire import MAX_BODY_BYTES, NEXT_PAGE_HEADER, Health
from paceline.events.bus.base import Bus
from paceline.projections.queries import Page, Queries
from paceline.sinks.logs.fetch import LogFetcher

_PRINCIPAL = web.RequestKey("principal", Principal)


def create_app(queries: Queries, bus: Bus, token: str, logs: LogFetcher) -> web.Application:
    tokens = Tokens({token: ADMIN})

    @web.middleware
    async def authenticate(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.match_info.handler is not _get_health:
            request[_PRINCIPAL] = tokens.identify(request.headers.get("Authorization", ""))
        return await handler(request)

    def handler_for(route: Route) -> Handler:
        read_params = params_reader(route.params)

        async def handle(request: web.Request) -> web.Response:
            call = Call(request, request[_PRINCIPAL], queries, bus, logs)
            return _respond(await route.handler(call, read_params(request)))

        return handle

    app = web.Application(middlewares=[problems_as_json, authenticate], client_max_size=MAX_BODY_BYTES)
    app.router.add_get(HEALTH_PATH, _get_health)
    app.router.add_get(OPENAPI_PATH, _get_openapi)
    for route in ROUTES:
        # A pool's name holds slashes.
        app.router.add_route(route.method, route.path.replace("{pool}", "{pool:.*}"), handler_for(route))
    return app


def _respond(answer: object) -> web.Response:
    if isinstance(answer, web.Response):
        return answer
    if isinstance(answer, Page):
        return json_response(answer.items, headers={NEXT_PAGE_HEADER: answer.next} if answer.next else None)
    return json_response(answer)


async def _get_health(request: web.Request) -> web.Response:
    return json_response(Health(alive=True))


async def _get_openapi(request: web.Request) -> web.Response:
    return json_response(openapi_document())

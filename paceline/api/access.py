"""Lets a call through only if its role may use the route. A route that states no roles is closed to all."""

from aiohttp import web
from aiohttp.typedefs import Handler

from paceline.api.auth import AUTHENTICATOR, PRINCIPAL
from paceline.api.problems import CallError
from paceline.api.routes import OPENAPI_PATH, READERS, ROUTES
from paceline.dashboard.files import ASSET_PATH, PAGE_PATH
from paceline.events.wire.bodies import HEALTH_PATH, READY_PATH

ANONYMOUS = "anonymous"


_PUBLIC_PATHS = (HEALTH_PATH, READY_PATH, PAGE_PATH, ASSET_PATH)

ACCESS: dict[str, tuple[str, ...]] = {
    **{f"GET {path}": (*READERS, ANONYMOUS) for path in _PUBLIC_PATHS},
    f"GET {OPENAPI_PATH}": READERS,
    **{f"{route.method} {route.path}": route.roles for route in ROUTES},
}


def route_name(route: web.AbstractRoute) -> str | None:
    """The route's key in `ACCESS`. None for aiohttp's own route that answers 404 or 405."""
    method = "GET" if route.method == "HEAD" else route.method
    return None if route.resource is None else f"{method} {route.resource.canonical}"


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    name = route_name(request.match_info.route)
    allowed = READERS if name is None else ACCESS.get(name, ())
    if ANONYMOUS in allowed:
        return await handler(request)
    async with request.app[AUTHENTICATOR].admitting(request):
        who = request[PRINCIPAL]
        if not allowed:
            raise CallError("forbidden", f"{name} is closed to all, since paceline/api/routes.py does not list it.")
        if who.role not in allowed:
            reason = f"{name} is for the role {' or '.join(allowed)}, and {who.name} has the role {who.role}."
            raise CallError("forbidden", reason)
        return await handler(request)

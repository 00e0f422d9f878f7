"""Which roles may call each route. One that is not listed here is closed to all."""

from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from paceline.api.auth import AUTHENTICATOR, PRINCIPAL
from paceline.api.calls import Call
from paceline.api.problems import CallError
from paceline.events.specs import ROOT_POOL
from paceline.events.wire.views import JobView

ANONYMOUS = "anonymous"

ADMINS = ("admin",)
AUDITORS = ("admin", "auditor")
WRITERS = ("admin", "user")  # the core then judges each request, and the journal keeps its refusals
READERS = ("admin", "user", "auditor")
PUBLIC = (*READERS, ANONYMOUS)

ACCESS: dict[str, tuple[str, ...]] = {
    "GET /v1/health": PUBLIC,
    "GET /v1/ready": PUBLIC,
    "GET /": PUBLIC,
    "GET /assets/{name}": PUBLIC,
    "GET /v1/openapi.json": READERS,
    "GET /v1/whoami": READERS,
    "POST /v1/requests": WRITERS,
    "POST /v1/dry-run": WRITERS,
    "GET /v1/jobs": READERS,
    "GET /v1/jobs/{job}": READERS,
    "GET /v1/jobs/{job}/wait": READERS,
    "GET /v1/jobs/{job}/history": READERS,
    "GET /v1/jobs/{job}/explanation": READERS,
    "GET /v1/jobs/{job}/runs": READERS,
    "GET /v1/jobs/{job}/runs/{run}/logs": WRITERS,  # and check_may_read_output
    "GET /v1/jobs/{job}/endpoints": READERS,
    "GET /v1/jobs/{job}/rollout": READERS,
    "GET /v1/jobs/{job}/versions": READERS,  # and check_may_read_manifest
    "GET /v1/volumes": READERS,
    "GET /v1/nodes": READERS,
    "GET /v1/nodes/{node}": READERS,
    "POST /v1/nodes/{node}/reclaim": ADMINS,
    "GET /v1/pools": READERS,
    "GET /v1/pools/{pool}": READERS,
    "GET /v1/autoscaling": READERS,
    "GET /v1/settings": READERS,
    "GET /v1/status": READERS,
    "GET /v1/overview": READERS,
    "GET /v1/map": READERS,
    "GET /v1/series": READERS,
    "GET /v1/nodes/{node}/runs": READERS,
    "GET /v1/watch/jobs": READERS,
    "GET /v1/watch/nodes": READERS,
    "GET /v1/watch/pools": READERS,
    "GET /v1/watch/position": READERS,
    "GET /metrics": READERS,
    "GET /v1/journal": READERS,
    "GET /v1/checkpoint": READERS,
    "GET /v1/history": READERS,
    "GET /v1/tokens": AUDITORS,
    "POST /v1/tokens": ADMINS,
    "POST /v1/tokens/{name}/revoke": ADMINS,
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
            raise CallError("forbidden", f"{name} is closed to all, since paceline/api/access.py does not list it.")
        if who.role not in allowed:
            reason = f"{name} is for the role {' or '.join(allowed)}, and {who.name} has the role {who.role}."
            raise CallError("forbidden", reason)
        return await handler(request)


def check_may_read_output(call: Call, job: JobView) -> None:
    _check(call.may_read_output, job, "output")


def check_may_read_manifest(call: Call, job: JobView) -> None:
    _check(call.may_read_manifest, job, "manifest")


def _check(may_read: Callable[[str, str, str], bool], job: JobView, what: str) -> None:
    if not may_read(job.principal, job.owner, job.pool or ROOT_POOL):
        reason = f"The {what} of {job.name} is for its submitter, its owner, its pool's managers and admins."
        raise CallError("forbidden", reason)

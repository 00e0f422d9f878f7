"""Serves the page and its assets."""

import hashlib
from functools import cache
from importlib.resources import files
from pathlib import PurePath
from typing import NamedTuple

from aiohttp import web

PAGE_PATH, ASSET_PATH = "/", "/assets/{name}"

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class _Asset(NamedTuple):
    body: bytes
    media: str
    tag: str


@cache
def _assets() -> dict[str, _Asset]:
    found = {}
    for file in (files(__package__) / "assets").iterdir():
        if media := _TYPES.get(PurePath(file.name).suffix):
            body = file.read_bytes()
            found[file.name] = _Asset(body, media, f'"{hashlib.sha256(body).hexdigest()[:20]}"')
    return found


async def get_file(request: web.Request) -> web.Response:
    asset = _assets().get(request.match_info.get("name", "index.html"))
    if asset is None:
        raise web.HTTPNotFound
    headers = _HEADERS | {"ETag": asset.tag}
    if request.headers.get("If-None-Match") == asset.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(body=asset.body, content_type=asset.media, charset="utf-8", headers=headers)

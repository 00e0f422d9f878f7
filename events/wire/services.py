"""The bodies of the answers about long-running jobs and dry runs."""

from typing import Any

from msgspec import Struct

from paceline.events.wire.bodies import Verdict
from paceline.projections.queries.service_views import EndpointView


class Endpoints(Struct, kw_only=True):
    """A job's ready instances. `tag` changes whenever they do. A job that has `ended` will have none again."""

    uid: str | None
    tag: str
    ended: bool
    endpoints: list[EndpointView]


class Version(Struct, kw_only=True):
    """One version of a live job. The `good` one is the last that came up whole."""

    version: int
    current: bool
    good: bool
    runs: int
    manifest: dict[str, Any]


class Preview(Struct, kw_only=True):
    """What a request would do now. For `apply`: the manifest `before` and `after`, and why the job would wait."""

    verdict: Verdict
    before: dict[str, Any] | None = None
    after: dict[str, Any] | None = None
    waits: str | None = None

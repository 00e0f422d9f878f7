"""What the importers of other schedulers' files take and give."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from paceline.events.specs import Resources
from paceline.importers.foreign.keys import Key

Manifest = dict[str, Any]


class Target(Struct, frozen=True, kw_only=True):
    """What the user says of the cluster, which the files do not."""

    cluster_size: Resources = {}
    pool: str | None = None


class Draft(Struct, frozen=True):
    """A manifest and where it comes from. `pool` is the key that names the job's pool or the pool's parent."""

    manifest: Manifest
    origin: Key
    pool: Key | None = None


class Format(Struct, frozen=True, kw_only=True):
    """`reasons` say why a key is not carried over, by a part of its name."""

    convert: Callable[[Key, Target], list[Draft]]
    reasons: Mapping[str, str]


def stated(**keys: object) -> Manifest:
    """The keys that have a value."""
    return {key: value for key, value in keys.items() if value not in (None, {}, [], ())}

"""Peloton's jobs and resource pools, in API v0 and v1alpha."""

from collections.abc import Mapping

from paceline.importers.foreign.keys import Key, folded
from paceline.importers.foreign.peloton.jobs import convert_job
from paceline.importers.foreign.peloton.pools import convert_pool
from paceline.importers.foreign.result import Format

_JOB_KEYS = {"defaultconfig", "defaultspec", "instanceconfig", "instancespec", "instancecount"}
_WRAPPERS = ("jobinfo", "poolinfo", "config", "spec")  # as `peloton job get` and `respool dump` print them
_REASONS = {
    "ldapgroups": "a pool lists principals in `submitters`, and there are no groups",
    "fdlimit": "tasks take the agent's limit on open files",
    "volumes": "a task mounts only its own volume",
    "controllerlimit": "there are no controller tasks",
    "controller": "to end the job with this instance, give it a group with `leads: true`",
    "minimuminstance": "Peloton's API has no such key either",
    "placementstrategy": "the setting `placement` holds for all jobs, and `max_per` spreads one",
    "check": "all instances share the default config's check",
    "executor": "there are no custom executors",
    "uris": "nothing is fetched for a task",
    "sizemb": "a volume has no size limit",
    "initcontainers": "an instance is one container",
}


def _unwrapped(root: Key) -> Key:
    while inner := root[_WRAPPERS]:
        root = inner
    return root


JOB = Format(convert=lambda root, target: [convert_job(_unwrapped(root))], reasons=_REASONS)
POOL = Format(convert=lambda root, target: [convert_pool(_unwrapped(root))], reasons=_REASONS)


def format_of(top: Mapping[str, object]) -> Format | None:
    """`top` has folded keys."""
    if "kind" in top:
        return None
    while isinstance(inner := next((top[name] for name in _WRAPPERS if name in top), None), dict):
        top = {folded(name): value for name, value in inner.items()}
    if top.keys() & _JOB_KEYS:
        return JOB
    return POOL if isinstance(top.get("resources"), list) else None

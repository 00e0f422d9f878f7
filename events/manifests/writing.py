"""From a spec back to a manifest that reads as the same spec. Defaults are left out."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec
from msgspec import NODEFAULT, Struct

from paceline.events.specs import JobSpec, NodeSpec, PoolSpec, Resources, Settings, SettingsChange
from paceline.events.units import manifest_amount, manifest_duration

Manifest = dict[str, Any]
Writer = Callable[[Any], object]


@cache
def _defaults(struct: type[Struct]) -> tuple[object, ...]:
    fields = msgspec.structs.fields(struct)
    return tuple(field.default if field.default_factory is NODEFAULT else field.default_factory() for field in fields)


def stated_fields(value: Struct) -> Iterator[tuple[str, Any]]:
    """The fields that differ from their defaults."""
    fields = zip(value.__struct_fields__, msgspec.structs.astuple(value), _defaults(type(value)), strict=True)
    return ((name, field) for name, field, default in fields if field != default)


def _amounts(resources: Resources) -> Manifest:
    return {resource: manifest_amount(resource, amount) for resource, amount in resources.items()}


def _writer(field: str) -> Writer:
    return _WRITERS.get(field, _plain)


def _plain(value: object) -> Any:
    if isinstance(value, Struct):
        return {name: _writer(name)(field) for name, field in stated_fields(value)}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


_WRITERS: dict[str, Writer] = {
    **dict.fromkeys(("resources", "reservation", "limit", "user_limit"), _amounts),
    **dict.fromkeys(("time_limit", "queue_timeout", "stop_grace"), manifest_duration),
    **dict.fromkeys(("preempt_after", "hold_after", "heartbeat_interval", "node_timeout"), manifest_duration),
    "tolerations": lambda selector: [
        {"key": key, "operator": "Exists"} if value is None else {"key": key, "operator": "Equal", "value": value}
        for key, values in selector.items()
        for value in values or (None,)
    ],
    "taints": lambda taints: [{"key": key, "value": value} for key, value in taints.items()],
}


def job_manifest(spec: JobSpec) -> Manifest:
    manifest: Manifest = {"kind": "Job", **_plain(spec)}
    if len(spec.groups) == 1 and not spec.groups[0].name:
        manifest |= manifest.pop("groups")[0]
    return manifest


def pool_manifest(spec: PoolSpec) -> Manifest:
    return {"kind": "Pool", **_plain(spec)}


def node_manifest(spec: NodeSpec) -> Manifest:
    return {"kind": "Node", **_plain(msgspec.structs.replace(spec, log_url=""))}


def settings_manifest(settings: Settings | SettingsChange) -> Manifest:
    """For `Settings`, every value; for a change, those that it sets."""
    return {"kind": "Settings", **_plain(SettingsChange(**msgspec.structs.asdict(settings)))}

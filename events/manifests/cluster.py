"""Manifests for pools, nodes and settings. Each key fills the field of the same name."""

from typing import Any, get_args

from paceline.events import limits
from paceline.events.fields import ContradictionError, Reader, expected, flag, integer, number, one_of, read_keys
from paceline.events.manifests import placement, values
from paceline.events.specs import NODE_LABEL, NodeSpec, Placement, PoolOrder, PoolSpec, SettingsChange
from paceline.events.units import parse_duration, show_duration


def _heartbeat_interval(value: object) -> int:
    interval = parse_duration(value)
    if interval < limits.MIN_HEARTBEAT_INTERVAL:
        raise expected(f"at least {show_duration(limits.MIN_HEARTBEAT_INTERVAL)}", value)
    return interval


POOL_KEYS: dict[str, Reader[Any]] = {
    "kind": one_of("Pool"),
    "name": values.pool_name,
    "reservation": values.pool_resources,
    "limit": values.pool_resources,
    "share": number(0, limits.MAX_SHARE),
    "lend": flag,
    "order": one_of(*get_args(PoolOrder)),
    "user_limit": values.pool_resources,
    "max_running_jobs": integer(0, 2**31 - 1),
    "stopped": flag,
}

NODE_KEYS: dict[str, Reader[Any]] = {
    "kind": one_of("Node"),
    "name": values.name,
    "resources": values.node_resources,
    "labels": values.labels,
    "taints": placement.taints,
    "address": values.label_value,
}

SETTINGS_KEYS: dict[str, Reader[Any]] = {
    "kind": one_of("Settings"),
    "placement": one_of(*get_args(Placement)),
    "preemption": flag,
    "preempt_after": parse_duration,
    "hold_after": parse_duration,
    "heartbeat_interval": _heartbeat_interval,
    "node_timeout": values.positive_duration,
}


def _fields(manifest: object, table: dict[str, Reader[Any]], *required: str) -> dict[str, Any]:
    fields = read_keys(manifest, table, *required)
    fields.pop("kind", None)
    return fields


def parse_pool(manifest: object) -> PoolSpec:
    return PoolSpec(**_fields(manifest, POOL_KEYS, "name"))


def parse_node(manifest: object) -> NodeSpec:
    node = NodeSpec(**_fields(manifest, NODE_KEYS, "name"))
    if node.labels.get(NODE_LABEL, node.name) != node.name:
        raise ContradictionError("is always the node's own name. Use another label.", "labels", NODE_LABEL)
    return node


def parse_settings(manifest: object) -> SettingsChange:
    change = SettingsChange(**_fields(manifest, SETTINGS_KEYS))
    if change.node_timeout and change.heartbeat_interval and change.node_timeout <= change.heartbeat_interval:
        raise ContradictionError("must be longer than heartbeat_interval, or every node would be lost.", "node_timeout")
    return change

"""Job manifests. A key of `JOB_KEYS` fills the JobSpec field of the same name, unless a Group holds it."""

from typing import Any, get_args

import msgspec

from paceline.events import limits
from paceline.events.fields import (
    ContradictionError,
    FieldError,
    Reader,
    flag,
    integer,
    list_of,
    map_of,
    matching,
    one_of,
    read_keys,
    text,
)
from paceline.events.manifests import placement, values
from paceline.events.specs import Group, JobSpec, JobType
from paceline.events.units import parse_duration

SHELL = ("/bin/sh", "-c")

_arguments = list_of(text)
_count = integer(1, limits.MAX_INSTANCES)
_env = map_of(matching(r"[^=]+", "a variable's name, without '='", limits.MAX_NAME), text)


def _command(value: object) -> tuple[str, ...]:
    words = _arguments(value)
    if not words or not words[0].strip():
        raise FieldError("is empty.")
    return words if isinstance(value, list | tuple) else (*SHELL, *words)


GROUP_KEYS: dict[str, Reader[Any]] = {
    "name": values.name,
    "instances": _count,
    "resources": values.instance_resources,
    "command": _command,
    "env": _env,
    "leads": flag,
}

JOB_KEYS: dict[str, Reader[Any]] = {
    "kind": one_of("Job"),
    "name": values.name,
    "type": one_of(*get_args(JobType)),
    "pool": values.pool_name,
    "instances": _count,
    "resources": values.instance_resources,
    "command": _command,
    "groups": list_of(lambda group: read_keys(group, GROUP_KEYS, "name"), limits.MAX_GROUPS),
    "env": _env,
    "workdir": matching(r".+", "a path", limits.MAX_TEXT),
    "labels": values.labels,
    "priority": integer(-limits.MAX_PRIORITY, limits.MAX_PRIORITY),
    "preemptible": flag,
    "on_preempt": one_of("requeue", "fail"),
    "gang": flag,
    "parallelism": _count,
    "retries": integer(0, limits.MAX_RETRIES),
    "time_limit": values.positive_duration,
    "queue_timeout": parse_duration,
    "stop_grace": parse_duration,
    "after": list_of(values.job_reference),
    "require": placement.selector,
    "avoid": placement.selector,
    "tolerations": placement.tolerations,
    "max_per": map_of(placement.topology, _count),
    "within": placement.topology,
    "affinity": placement.affinities,
    "anti_affinity": placement.affinities,
}


def parse_job(manifest: object, *, needs_command: bool = True) -> JobSpec:
    fields = read_keys(manifest, JOB_KEYS, "name")
    fields.pop("kind", None)
    instances = fields.pop("instances", None)
    inherited = {"resources": fields.pop("resources", {}), "command": fields.pop("command", ())}
    listed = fields.pop("groups", None)
    if listed is None:
        groups: tuple[Group, ...] = (Group(instances=instances or 1, **inherited),)
    else:
        groups = tuple(Group(**inherited | group) for group in listed)
        _check_groups(groups, instances)
    if needs_command:
        _check_commands(groups)
    spec = JobSpec(groups=groups, **fields)
    _check_totals(spec)
    if spec.gang:
        _check_gang(spec)
    _check_placement(spec)
    return spec


def _check_groups(groups: tuple[Group, ...], instances: int | None) -> None:
    if not groups:
        raise FieldError("must list at least one group.", "groups")
    names = set()
    for index, group in enumerate(groups):
        if group.name in names:
            raise ContradictionError(f"is {group.name}, which an earlier group has too.", "groups", index, "name")
        names.add(group.name)
    total = sum(group.instances for group in groups)
    if total > limits.MAX_INSTANCES:
        raise ContradictionError(f"have {total:,} instances, and the limit is {limits.MAX_INSTANCES:,}.", "groups")
    if _stored_size(groups) > limits.MAX_REQUEST_BYTES:
        problem = f"hold more than {limits.MAX_REQUEST_BYTES:,} bytes, once each has its own command and resources."
        raise ContradictionError(problem, "groups")
    if instances not in (None, total):
        raise ContradictionError(f"is {instances}, but the groups add up to {total}. Leave it out.", "instances")


def _stored_size(groups: tuple[Group, ...]) -> int:
    """What groups inherit is stored once for each, so a small request could make a huge journal entry."""
    size = 0
    for group in groups:
        size += len(msgspec.msgpack.encode(group))
        if size > limits.MAX_REQUEST_BYTES:
            break
    return size


def _check_commands(groups: tuple[Group, ...]) -> None:
    for index, group in enumerate(groups):
        if not group.command:
            path = ("groups", index, "command") if group.name else ("command",)
            raise FieldError("is missing. Give a list to run as it is, or a string to run in sh.", *path)


def _check_totals(spec: JobSpec) -> None:
    largest = sum(group.instances * max(group.resources.values(), default=0) for group in spec.groups)
    if largest > limits.MAX_TOTAL_AMOUNT:
        raise ContradictionError("of this size add up to more than any cluster has.", "instances")


def _check_gang(spec: JobSpec) -> None:
    size = spec.instances
    if spec.parallelism is not None and spec.parallelism < size:
        raise ContradictionError(f"is {spec.parallelism}, but the gang's {size} instances run together.", "parallelism")
    if spec.within is not None and spec.max_per.get(spec.within, size) < size:
        problem = f"is {spec.max_per[spec.within]}, but the gang's {size} instances must be within one {spec.within}."
        raise ContradictionError(problem, "max_per", spec.within)


def _check_placement(spec: JobSpec) -> None:
    for key, avoided in spec.avoid.items():
        if key in spec.require and set(spec.require[key]) <= set(avoided):
            raise ContradictionError(f"rules out every value that require.{key} allows.", "avoid", key)
    if spec.anti_affinity and (both := set(spec.affinity) & set(spec.anti_affinity)):
        job = min(clash.job for clash in both)
        raise ContradictionError(f"keeps the job away from {job}, while affinity keeps it near.", "anti_affinity")

"""Admission of changes to pools."""

from collections import Counter
from itertools import product

from msgspec.structs import replace

from paceline.events import decisions as d
from paceline.events.fields import suggestion
from paceline.events.inputs import DeletePool, SetPool
from paceline.events.manifests.writing import pool_manifest
from paceline.events.principals import EVERYONE, Principal
from paceline.events.specs import DEFAULT_POOL, ROOT_POOL, PoolSpec, Resources, lineage, parent_pool
from paceline.events.units import show_amount
from paceline.processors.core.admission import rights
from paceline.processors.core.admission.differences import changed_values
from paceline.processors.core.admission.pool_defaults import default_asks, with_defaults
from paceline.processors.core.admission.result import Grant, Refusal
from paceline.processors.core.cache.round import Round
from paceline.processors.core.lifecycle.jobs import release_reservation
from paceline.projections.state import WAITING


def set_pool(round_: Round, request: SetPool, who: Principal) -> Grant:
    spec, pools = request.spec, round_.state.pools
    if spec.name == ROOT_POOL:
        raise Refusal("invalid", "/ is the whole cluster, and cannot be changed")
    old = pools[spec.name].spec if spec.name in pools else None
    if old == spec:
        return Grant(spec.name, "unchanged")
    above = lineage(spec.name)[1:]
    for name in above:
        if round_.index.jobs_in[name]:
            reason = f"{name} has {_jobs(round_.index.jobs_in[name])}, so it cannot have pools under it until they end"
            raise Refusal("pool_has_jobs", reason)
    _check_reservations(round_, spec)
    if old:
        _check_access(round_, old, spec)
    for name in reversed(above):
        if name not in pools:
            round_.emit(d.PoolSet(spec=PoolSpec(name=name)))
    round_.emit(d.PoolSet(spec=spec))
    if old is None:
        return Grant(spec.name, "created")
    if _limited(spec) != _limited(old):
        _charge_waiting_jobs(round_, spec.name)
    return Grant(spec.name, "updated", changes=changed_values(pool_manifest(old), pool_manifest(spec)))


def _check_access(round_: Round, old: PoolSpec, new: PoolSpec) -> None:
    """A manifest replaces the whole pool, so a list that it forgets must not open the pool."""
    parent = parent_pool(new.name)
    inherited = rights.submitters_of(round_.state, parent)
    if old.submitters is not None and new.submitters is None:
        gaining = [] if EVERYONE in old.submitters else [name for name in inherited if name not in old.submitters]
        if gaining:
            who = "every user" if EVERYONE in gaining else gaining[0]
            reason = f"{new.name} has `submitters`, and without them {who} could submit to it. Give the list again"
            raise Refusal("widens_access", f'{reason}, or write `submitters: ["*"]` to open it to all')
    was_guarded, guards = rights.is_guarded(old), (new, *rights.specs_over(round_.state, parent))
    if was_guarded and not any(map(rights.is_guarded, guards)):
        reason = f"without its lists of principals, whoever writes the shared topic would be an admin in {new.name}"
        raise Refusal("widens_access", f'{reason}. Give them again, or write `submitters: ["*"]`')


def _limited(pool: PoolSpec) -> tuple[object, ...]:
    return pool.limit.keys(), pool.user_limit.keys(), pool.slack_limit.keys()


def _charge_waiting_jobs(round_: Round, pool: str) -> None:
    """Batch instances that have yet to start get the default ask too, or they would pass a new limit."""
    state = round_.state
    below = [name for name in state.pools if pool in lineage(name) and round_.index.jobs_in[name]]
    asks = {kind: default_asks(state, *kind)[0].keys() for kind in product(below, (False, True))}
    for job in list(state.jobs.values()) if any(asks.values()) else ():
        template = job.template
        if not (asked := asks.get((template.pool, template.revocable))) or template.type != "batch":
            continue
        waits = (WAITING in job.slots.values or job.backoff_until) and not (template.schedule or job.ending)
        if waits and any(asked - resources.keys() for resources in job.resources):
            spec = replace(job.spec, groups=with_defaults(state, job.spec).groups)
            release_reservation(round_, job)
            round_.emit(d.JobUpdated(job=job.id, version=job.newest_version + 1, spec=spec))


def delete_pool(round_: Round, request: DeletePool, who: Principal) -> Grant:
    name, children = request.pool, round_.index.pools.children.get(request.pool)
    if name not in round_.state.pools:
        raise Refusal("unknown_pool", f"there is no pool {name}.{suggestion(name, sorted(round_.state.pools))}")
    if name in (ROOT_POOL, DEFAULT_POOL):
        raise Refusal("invalid", f"{name} always exists")
    if children:
        raise Refusal("pool_has_children", f"{name} has pools under it, such as {min(children)}. Delete those first")
    if round_.index.jobs_in[name]:
        reason = f"{name} has {_jobs(round_.index.jobs_in[name])}. Set `stopped: true` to let it empty, or cancel them"
        raise Refusal("pool_has_jobs", reason)
    round_.emit(d.PoolDeleted(pool=name))
    return Grant(name, "deleted")


def _jobs(count: int) -> str:
    return f"{count} live job{'' if count == 1 else 's'}"


def _check_reservations(round_: Round, changed: PoolSpec) -> None:
    """Walk up from the changed pool, with the reservation that each pool would then have."""
    child, reserved = "", Resources()
    for name in lineage(changed.name):
        known = round_.state.pools.get(name)
        spec = changed if name == changed.name else known.spec if known else PoolSpec(name=name)
        below = Counter(round_.index.pools.reserved_below(name, without=child))
        below.update(reserved)
        for resource, stated in spec.reservation.items():
            if below[resource] > stated:
                reason = (
                    f"the pools under {name} would reserve {show_amount(resource, below[resource])} {resource}, "
                    f"more than its own reservation of {show_amount(resource, stated)}"
                )
                raise Refusal("over_reserved", reason)
        child, reserved = name, dict(below) | spec.reservation
        for resource, most in spec.limit.items():
            if reserved.get(resource, 0) > most:
                reason = (
                    f"{name} would reserve {show_amount(resource, reserved[resource])} {resource}, "
                    f"more than its limit of {show_amount(resource, most)}"
                )
                raise Refusal("over_reserved", reason)
        if not reserved:
            return

"""Admission of changes to pools."""

from collections import Counter

from paceline.events import decisions as d
from paceline.events.inputs import DeletePool, SetPool
from paceline.events.specs import DEFAULT_POOL, ROOT_POOL, PoolSpec, Resources
from paceline.events.units import show_amount
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.refusal import Grant, Refusal, did_you_mean
from paceline.processors.core.world import World


def set_pool(world: World, request: SetPool, principal: str) -> Grant:
    spec, pools = request.spec, world.state.pools
    if spec.name == ROOT_POOL:
        raise Refusal("invalid", "/ is the whole cluster, and cannot be changed")
    old = pools.get(spec.name)
    if old and old.spec == spec:
        return Grant(spec.name, "unchanged")
    above = lineage(spec.name)[1:]
    for name in above:
        if world.jobs_in[name]:
            reason = f"{name} has {_jobs(world.jobs_in[name])}, so it cannot have pools under it until they end"
            raise Refusal("pool_has_jobs", reason)
    _check_reservations(world, spec)
    for name in reversed(above):
        if name not in pools:
            world.emit(d.PoolSet(spec=PoolSpec(name=name)))
    world.emit(d.PoolSet(spec=spec))
    return Grant(spec.name, "updated" if old else "created")


def delete_pool(world: World, request: DeletePool, principal: str) -> Grant:
    name, children = request.pool, world.hierarchy.children.get(request.pool)
    if name not in world.state.pools:
        raise Refusal("unknown_pool", f"there is no pool {name}.{did_you_mean(name, sorted(world.state.pools))}")
    if name in (ROOT_POOL, DEFAULT_POOL):
        raise Refusal("invalid", f"{name} always exists")
    if children:
        raise Refusal("pool_has_children", f"{name} has pools under it, such as {min(children)}. Delete those first")
    if world.jobs_in[name]:
        reason = f"{name} has {_jobs(world.jobs_in[name])}. Set `stopped: true` to let it empty, or cancel them"
        raise Refusal("pool_has_jobs", reason)
    world.emit(d.PoolDeleted(pool=name))
    return Grant(name, "deleted")


def _jobs(count: int) -> str:
    return f"{count} live job{'' if count == 1 else 's'}"


def _check_reservations(world: World, changed: PoolSpec) -> None:
    """Walk up from the changed pool, with the reservation that each pool would then have."""
    child, reserved = "", Resources()
    for name in lineage(changed.name):
        known = world.state.pools.get(name)
        spec = changed if name == changed.name else known.spec if known else PoolSpec(name=name)
        below = Counter(world.hierarchy.reserved_below(name, without=child))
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

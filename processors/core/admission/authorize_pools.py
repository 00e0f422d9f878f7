"""Who may change a pool. Managers divide what their pool was given, and never add to it."""

from collections.abc import Iterator

from paceline.events.inputs import DeletePool, SetPool
from paceline.events.principals import Principal
from paceline.events.specs import PoolSpec, Resources, parent_pool
from paceline.processors.core.admission import rights
from paceline.processors.core.admission.result import Refusal
from paceline.processors.core.cache.round import Round


def set_pool(round_: Round, request: SetPool, who: Principal) -> None:
    state, new = round_.state, request.spec
    if rights.is_admin_in(state, who, new.name) and not (rights.is_guarded(new) and _guards_below(round_, new.name)):
        return
    over = list(rights.specs_over(state, new.name))
    managed = [index for index, spec in enumerate(over) if rights.is_listed(who, spec.managers)]
    if not managed:
        raise Refusal("not_manager", f"{who.name} is not among the `managers` of {new.name} or a pool above it")
    known = state.pools.get(new.name)
    old, own = known.spec if known else PoolSpec(name=new.name), over[managed[-1]]
    if set(new.tolerates) - set(old.tolerates):
        raise Refusal("not_admin", f"only an admin may add to `tolerates` of {new.name}")
    reserved = round_.index.pools.reservation(new.name) if known else {}
    raised = [resource for resource, amount in new.reservation.items() if amount > reserved.get(resource, 0)]
    if own.name == new.name:
        if gain := "reservation" if raised else next(_gains(old, new), None):
            reason = (
                f"{who.name} manages {own.name}, and cannot give it more by `{gain}`. Ask a manager above, or an admin"
            )
            raise Refusal("needs_grant", reason)
        return
    above = [spec for spec in over[: managed[-1] + 1] if spec.name != new.name]
    for resource in raised:
        # A pool that states no reservation has the sum of its children's.
        if not any(resource in spec.reservation for spec in above):
            reason = f"{own.name} states no reservation of {resource} to divide, and {who.name} cannot give it one"
            raise Refusal("needs_grant", reason)


def delete_pool(round_: Round, request: DeletePool, who: Principal) -> None:
    state, parent = round_.state, parent_pool(request.pool)
    from_above = any(rights.is_listed(who, spec.managers) for spec in rights.specs_over(state, parent))
    if request.pool in state.pools and not (from_above or rights.is_admin_in(state, who, request.pool)):
        raise Refusal("not_manager", f"only an admin, or a manager of a pool above it, may delete {request.pool}")


def _guards_below(round_: Round, pool: str) -> bool:
    children = round_.index.pools.children.get(pool, ())
    return any(rights.is_guarded(round_.state.pools[child].spec) or _guards_below(round_, child) for child in children)


def _gains(old: PoolSpec, new: PoolSpec) -> Iterator[str]:
    """The keys, besides the reservation, by which the pool would get more of the cluster."""
    if _loosens(old.limit, new.limit):
        yield "limit"
    if _loosens(old.slack_limit, new.slack_limit):
        yield "slack_limit"
    if new.share > old.share:
        yield "share"
    if old.lend and not new.lend:
        yield "lend"
    for key in ("max_running_jobs", "max_time_limit"):
        most, asked = getattr(old, key), getattr(new, key)
        if most is not None and (asked is None or asked > most):
            yield key
    if old.gpu_models and (not new.gpu_models or set(new.gpu_models) - set(old.gpu_models)):
        yield "gpu_model"


def _loosens(old: Resources, new: Resources) -> bool:
    return any(resource not in new or new[resource] > most for resource, most in old.items())

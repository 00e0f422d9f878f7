"""What the pools' lists give a principal. Every list reaches down the tree."""

from paceline.events.principals import EVERYONE, Principal
from paceline.events.specs import PoolSpec, lineage
from paceline.projections.state import State


def specs_over(state: State, pool: str) -> list[PoolSpec]:
    """The pool and those above it, nearest first, as far as they exist."""
    return [state.pools[name].spec for name in lineage(pool) if name in state.pools]


def is_listed(who: Principal, names: tuple[str, ...]) -> bool:
    return who.role != "auditor" and (who.name in names or EVERYONE in names)


def is_guarded(spec: PoolSpec) -> bool:
    return spec.submitters is not None or bool(spec.managers or spec.delegates)


def is_admin_in(state: State, who: Principal, pool: str) -> bool:
    """The open topic is an admin wherever nobody has said who may do what."""
    return who.role == "admin" or (who.role == "open" and not any(map(is_guarded, specs_over(state, pool))))


def manages(state: State, who: Principal, pool: str) -> bool:
    """Managers add up, so that nobody below can lock out those above."""
    return is_admin_in(state, who, pool) or any(is_listed(who, spec.managers) for spec in specs_over(state, pool))


def submitters_of(state: State, pool: str) -> tuple[str, ...]:
    """The nearest list holds, so that a pool can be narrower than its parent."""
    for name in lineage(pool):
        if (known := state.pools.get(name)) and known.spec.submitters is not None:
            return known.spec.submitters
    return (EVERYONE,)


def may_submit(state: State, who: Principal, pool: str) -> bool:
    return is_listed(who, submitters_of(state, pool)) or manages(state, who, pool)


def may_act_for(state: State, who: Principal, owner: str, pool: str) -> bool:
    if owner in ("", who.name) or manages(state, who, pool):
        return True
    return any(is_listed(who, spec.delegates) for spec in specs_over(state, pool))


def controls(state: State, who: Principal, principal: str, pool: str) -> bool:
    """Whether `who` has a say over a job or volume that `principal` made in this pool."""
    return is_listed(who, (principal,)) or manages(state, who, pool)

"""What a job gets from its pools for what its manifest leaves out."""

from msgspec.structs import replace

from paceline.events.specs import CORE, LONG_RUNNING, JobDefaults, JobSpec, PoolSpec, Resources
from paceline.processors.core.admission.rights import specs_over
from paceline.projections.state import State

# A job that asked for none of a limited resource would pass the limit unseen.
ASK_UNDER_A_LIMIT: Resources = {"cpu": CORE, "memory": 1 << 30}
NO_DEFAULTS = JobDefaults()


def has_limits(pool: PoolSpec) -> bool:
    """Of the kinds that a job is held to at admission."""
    return bool(pool.limit or pool.user_limit or pool.slack_limit or pool.max_time_limit)


def default_asks(state: State, name: str, revocable: bool) -> tuple[Resources, int | None]:
    """The resources and the time limit for a job that states none. The nearest pool that states one has the say."""
    stated: Resources = {}
    limited: Resources = {}
    time_limit, longest = None, None
    for pool in specs_over(state, name):
        if pool.defaults == NO_DEFAULTS and not has_limits(pool):
            continue
        stated, time_limit = pool.defaults.resources | stated, time_limit or pool.defaults.time_limit
        if pool.max_time_limit:
            longest = min(pool.max_time_limit, longest or pool.max_time_limit)
        for limit in (pool.slack_limit,) if revocable else (pool.limit, pool.user_limit):
            for resource, usual in ASK_UNDER_A_LIMIT.items() if limit else ():
                if resource in limit:
                    limited[resource] = min(limited.get(resource, usual), limit[resource] or usual)
    return limited | stated, min(time_limit, longest) if time_limit and longest else time_limit or longest


def with_defaults(state: State, spec: JobSpec) -> JobSpec:
    asks, time_limit = default_asks(state, spec.pool, spec.revocable)
    if asks and not all(asks.keys() <= group.resources.keys() for group in spec.groups):
        spec = replace(spec, groups=tuple(replace(group, resources=asks | group.resources) for group in spec.groups))
    if time_limit and spec.time_limit is None and spec.type not in LONG_RUNNING:
        spec = replace(spec, time_limit=time_limit)
    return spec

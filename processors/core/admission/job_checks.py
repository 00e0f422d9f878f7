"""What a new job, or a new version of one, must satisfy."""

from paceline.events.fields import suggestion
from paceline.events.limits import MAX_TOTAL_AMOUNT
from paceline.events.specs import JobSpec, PoolSpec, Resources, lineage
from paceline.events.units import show_amount, show_duration
from paceline.processors.core.admission.pool_defaults import has_limits
from paceline.processors.core.admission.result import Refusal
from paceline.processors.core.cache.round import Round


def check_pool(round_: Round, spec: JobSpec) -> None:
    pools, children = round_.state.pools, round_.index.pools.children.get(spec.pool)
    if spec.pool not in pools:
        raise Refusal("unknown_pool", f"there is no pool {spec.pool}.{suggestion(spec.pool, sorted(pools))}")
    if children:
        reason = f"{spec.pool} has pools under it, so it takes no jobs. Use one such as {min(children)}"
        raise Refusal("pool_has_children", reason)
    for name in lineage(spec.pool):
        if pools[name].spec.stopped:
            raise Refusal("pool_stopped", f"{name} is stopped, and takes no new jobs")


def check_limits(round_: Round, spec: JobSpec, uid: str) -> None:
    whole: Resources = {}
    for group in spec.groups:
        size = spec.training.min_instances if spec.training else group.instances
        for resource, amount in group.resources.items():
            whole[resource] = amount = whole.get(resource, 0) + amount * size
            if amount > MAX_TOTAL_AMOUNT:
                reason = f"{spec.instances} instances of this size are more than any cluster has"
                raise Refusal("too_large", reason, uid)
    for name in lineage(spec.pool):
        if has_limits(pool := round_.state.pools[name].spec):
            _check_limits_of(pool, spec, whole, uid)


def _check_limits_of(pool: PoolSpec, spec: JobSpec, whole: Resources, uid: str) -> None:
    if pool.max_time_limit and (spec.time_limit or 0) > pool.max_time_limit:
        asked, longest = show_duration(spec.time_limit or 0), show_duration(pool.max_time_limit)
        raise Refusal("over_limit", f"its time limit is {asked}, and `max_time_limit` of {pool.name} is {longest}", uid)
    units = [whole] if spec.gang or spec.training else [group.resources for group in spec.groups]
    non_preemptible = ("limit", pool.limit), ("limit per owner", pool.user_limit)
    for kind, limits in [("slack limit", pool.slack_limit)] if spec.revocable else non_preemptible:
        for resource, most in limits.items():
            needed = max([unit.get(resource, 0) for unit in units])
            if needed > most:
                subject = "the gang" if spec.gang else "its minimum" if spec.training else "an instance"
                reason = (
                    f"{subject} needs {show_amount(resource, needed)} {resource}, "
                    f"and the {kind} of {pool.name} is {show_amount(resource, most)}"
                )
                raise Refusal("over_limit", reason, uid)


def check_volumes(round_: Round, spec: JobSpec, principal: str) -> None:
    """A changed `pool` must not start a database on an empty volume while its data lies idle."""
    state = round_.state
    if (spec.pool, spec.name) in state.volumes:
        return
    for (pool, name), volumes in state.volumes.items():
        is_idle_namesake = name == spec.name and state.job_named(pool, name) is None
        if is_idle_namesake and any(volume.principal == principal for volume in volumes.values()):
            reason = f"the volumes of {name} belong to {pool}. Use that pool, or delete them"
            raise Refusal("volume_in_other_pool", reason)


def check_holdings(round_: Round, principal: str, uid: str) -> None:
    """With a `uid`, the request is for a new version of that job."""
    settings, holdings = round_.state.cell.settings, round_.index.holdings
    if not uid and holdings.jobs[principal] >= settings.max_live_jobs:
        reason = f"{principal} has {holdings.jobs[principal]:,} live jobs, the most that `max_live_jobs` allows"
        raise Refusal("over_quota", f"{reason}. Let some end, or use one job of many instances")
    if holdings.stored[principal] >= settings.max_stored_bytes:
        most = show_amount("memory", settings.max_stored_bytes)
        reason = f"the live jobs and the volumes of {principal} have reached `max_stored_bytes`, {most}"
        raise Refusal("over_quota", f"{reason}. Let some end, delete volumes, or keep large inputs in files", uid)

"""Each pool's usage, demand and entitlement."""

from collections import Counter

import numpy as np

from paceline.events.specs import ROOT_POOL, lineage
from paceline.events.units import json_resources
from paceline.events.wire.views import Amounts, PoolView, seconds
from paceline.processors.core.base.arrays import ROUNDING, Floats
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.queue.table import ASKED
from paceline.processors.core.quota.share_kernels import USED


def pools_of(cache: Cache) -> list[PoolView]:
    """Every pool but the root, each followed by those under it."""
    state, usage = cache.state, cache.usage
    used, demand, jobs = usage.amounts[:, USED].copy(), usage.tree.waiting.copy(), Counter[str]()
    asked, table = np.zeros_like(demand), cache.queue.table
    np.add.at(asked, table.lines["pool"], table.sums[:, ASKED])
    demand = np.maximum(demand, asked)  # entitlements count only what the cluster could hold at once
    for row in usage.tree.order[:0:-1]:
        used[usage.pools["parent"][row]] += used[row]
        demand[usage.pools["parent"][row]] += demand[row]
    for pool, count in cache.index.jobs_in.items():
        jobs.update(dict.fromkeys(lineage(pool), count))

    def amounts(vector: Floats) -> Amounts:
        return json_resources(cache.cluster.columns.resources(vector + ROUNDING))

    views = []
    for name in sorted(state.pools.keys() - {ROOT_POOL}, key=lambda name: name.split("/")):
        spec, row = state.pools[name].spec, usage.index[name]
        views.append(
            PoolView(
                name=name,
                state="stopped" if any(state.pools[above].spec.stopped for above in lineage(name)) else "open",
                reservation=json_resources(cache.index.pools.reservation(name)),
                limit=json_resources(spec.limit),
                user_limit=json_resources(spec.user_limit),
                share=spec.share,
                lend=spec.lend,
                order=spec.order,
                max_running_jobs=spec.max_running_jobs,
                entitlement=amounts(usage.shares.entitled[row]),
                used=amounts(used[row]),
                demand=amounts(demand[row]),
                jobs=jobs[name],
                submitters=spec.submitters,
                managers=spec.managers,
                delegates=spec.delegates,
                tolerates=spec.tolerates,
                policy=spec.policy,
                slack_limit=json_resources(spec.slack_limit),
                default_resources=json_resources(spec.defaults.resources),
                default_time_limit=seconds(spec.defaults.time_limit),
                max_time_limit=seconds(spec.max_time_limit),
                revocable=amounts(cache.slack.by_pool[name]),
            )
        )
    return views

"""Each pool's usage, demand and entitlement."""

from collections import Counter

import numpy as np
from msgspec import Struct

from paceline.events.specs import ROOT_POOL, TASK_SLOTS, Resources, lineage
from paceline.events.units import json_resources
from paceline.events.wire.views import PoolView, seconds
from paceline.processors.core.base.arrays import ROUNDING
from paceline.processors.core.cache.cache import Cache
from paceline.processors.core.queue.table import ASKED
from paceline.processors.core.quota.share_kernels import USED
from paceline.processors.core.quota.tree import PoolTree
from paceline.projections.state import State

AMOUNTS = "entitlement", "used", "demand", "revocable"


class PoolTotals(Struct, array_like=True):
    """What the pools' views need of the jobs. Each pool includes those under it."""

    pools: list[str]
    resources: list[str]
    jobs: list[int]
    amounts: bytes  # floats, by `AMOUNTS`, pool and resource

    def of(self, pool: str) -> dict[str, Resources]:
        """By `AMOUNTS`."""
        table = np.frombuffer(self.amounts).reshape(len(AMOUNTS), len(self.pools), -1)[:, self.pools.index(pool)]
        named = (zip(self.resources, row, strict=True) for row in (table + ROUNDING).tolist())
        whole = ({name: int(amount) for name, amount in row if amount >= 1 and name != TASK_SLOTS} for row in named)
        return dict(zip(AMOUNTS, whole, strict=True))


def pools_of(cache: Cache) -> list[PoolView]:
    return pool_views(cache.state, pool_totals(cache))


def pool_totals(cache: Cache) -> PoolTotals:
    usage = cache.usage
    used, demand, jobs = usage.amounts[:, USED].copy(), usage.tree.waiting.copy(), Counter[str]()
    asked, queue = np.zeros_like(demand), cache.queue.table
    np.add.at(asked, queue.lines["pool"], queue.sums[:, ASKED])
    demand = np.maximum(demand, asked)  # entitlements count only what the cluster could hold at once
    for row in usage.tree.order[:0:-1]:
        used[usage.pools["parent"][row]] += used[row]
        demand[usage.pools["parent"][row]] += demand[row]
    for pool, count in cache.index.jobs_in.items():
        jobs.update(dict.fromkeys(lineage(pool), count))
    revocable = np.zeros_like(used)
    for pool, amounts in cache.slack.by_pool.items():
        revocable[usage.index[pool]] = amounts
    stacked = np.array([usage.shares.entitled, used, demand, revocable], np.float64)
    return PoolTotals(list(usage.names), usage.resources, [jobs[pool] for pool in usage.names], stacked.tobytes())


def pool_views(state: State, totals: PoolTotals) -> list[PoolView]:
    """Every pool but the root, each followed by those under it. Of the state it needs only the pools."""
    views, tree, jobs = [], PoolTree(state.pools), dict(zip(totals.pools, totals.jobs, strict=True))
    for name in sorted(state.pools.keys() - {ROOT_POOL}, key=lambda name: name.split("/")):
        spec, amounts = state.pools[name].spec, totals.of(name)
        views.append(
            PoolView(
                name=name,
                state="stopped" if any(state.pools[above].spec.stopped for above in lineage(name)) else "open",
                reservation=json_resources(tree.reservation(name)),
                limit=json_resources(spec.limit),
                user_limit=json_resources(spec.user_limit),
                share=spec.share,
                lend=spec.lend,
                order=spec.order,
                max_running_jobs=spec.max_running_jobs,
                entitlement=json_resources(amounts["entitlement"]),
                used=json_resources(amounts["used"]),
                demand=json_resources(amounts["demand"]),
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
                revocable=json_resources(amounts["revocable"]),
            )
        )
    return views

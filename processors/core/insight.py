"""Answers that take policy to work out: pools' entitlements, and why a job waits. Nothing here changes the state."""

from collections import Counter

import numpy as np

from paceline.events.specs import ROOT_POOL
from paceline.events.units import json_resources
from paceline.events.wire.views import Amounts, Autoscaling, Explanation, PoolView, seconds
from paceline.processors.core.asks import total
from paceline.processors.core.demand import unmet_demand
from paceline.processors.core.entitle import Entitler
from paceline.processors.core.explanation import explain_ended, explain_live
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.share_kernels import USED
from paceline.processors.core.tables import ROUNDING, Floats
from paceline.processors.core.world import World
from paceline.projections.state import Job, State

__all__ = ["autoscaling", "explain", "explain_ended", "pool_views", "pools_of", "survey"]


def survey(state: State) -> World:
    world = World(state)
    Entitler(world).entitle()
    return world


def explain(state: State, job: Job) -> Explanation:
    return explain_live(survey(state), job)


def autoscaling(state: State) -> Autoscaling:
    return unmet_demand(survey(state))


def pool_views(state: State) -> list[PoolView]:
    return pools_of(survey(state))


def pools_of(world: World) -> list[PoolView]:
    """Every pool but the root, each followed by those under it."""
    state, ledger = world.state, world.ledger
    used, demand, jobs = ledger.book[:, USED].copy(), ledger.tree.waiting.copy(), Counter[str]()
    for row, lanes in world.queue.of_pool.items():  # entitlements count only what the cluster could hold at once
        asked = sum(total(ticket.ask.parts).astype(float) for lane in lanes.values() for ticket in lane)
        demand[row] = np.maximum(demand[row], asked)
    for row in ledger.tree.order[:0:-1]:
        used[ledger.pools["parent"][row]] += used[row]
        demand[ledger.pools["parent"][row]] += demand[row]
    for pool, count in world.jobs_in.items():
        jobs.update(dict.fromkeys(lineage(pool), count))

    def amounts(vector: Floats) -> Amounts:
        return json_resources(world.fleet.columns.resources(vector + ROUNDING))

    views = []
    for name in sorted(state.pools.keys() - {ROOT_POOL}, key=lambda name: name.split("/")):
        spec, row = state.pools[name].spec, ledger.index[name]
        views.append(
            PoolView(
                name=name,
                state="stopped" if any(state.pools[above].spec.stopped for above in lineage(name)) else "open",
                reservation=json_resources(world.hierarchy.reservation(name)),
                limit=json_resources(spec.limit),
                user_limit=json_resources(spec.user_limit),
                share=spec.share,
                lend=spec.lend,
                order=spec.order,
                max_running_jobs=spec.max_running_jobs,
                entitlement=amounts(ledger.shares.entitled[row]),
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
                revocable=amounts(world.slack.by_pool[name]),
            )
        )
    return views

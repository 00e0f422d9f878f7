"""Kernels that narrow down where a job may preempt. They err on the hopeful side; `attempt` decides."""

from typing import NamedTuple

from paceline.processors.core.base.arrays import (
    NEVER,
    NOBODY,
    REVOCABLE,
    ROUNDING,
    STOPPING,
    Flags,
    Floats,
    Ints,
    Tables,
)
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.fit.select_kernels import Bounds, allowed_on
from paceline.processors.core.quota.share_kernels import FairShare, Shares, round_down


@by_reference
class ShareGaps(NamedTuple):
    """By pool and resource, once the runs that are stopping have gone."""

    owed: Floats  # how far it is below its reservation; NEVER for what comes with the preemptor's reserved devices
    due: Floats  # how far it is below its entitlement, rounded down
    over_reserved: Floats
    over_entitled: Floats


@by_reference
class Gains(NamedTuple):
    """By node, what its possible victims hold in all and at most, and how cheap the cheapest is."""

    total: Ints
    largest: Ints
    priority: Ints
    started: Ints


@kernel
def measure_gaps(shares: Shares, future: FairShare, out: ShareGaps) -> None:
    for pool in range(len(future.use)):
        for column in range(future.use.shape[1]):
            reserved, entitled = shares.reserved[pool, column], shares.entitled[pool, column]
            use, whole = future.use[pool, column], round_down(entitled, column)
            out.owed[pool, column] = future.owed[pool, column] + ROUNDING
            out.due[pool, column] = whole - use
            out.over_reserved[pool, column] = use - reserved - ROUNDING
            # Rounding down must not let a share take what is reserved, or two pools would evict each other for ever.
            out.over_entitled[pool, column] = use - max(whole, min(reserved, entitled) - ROUNDING)


@inner_kernel
def _most_held(gaps: ShareGaps, pool: int, amounts: Ints, other: int, column: int) -> float:
    """The most that a victim in another pool may hold of a resource; -1 where the preemptor has no right."""
    is_owed, is_due = 0 < amounts[column] <= gaps.owed[pool, column], 0 < amounts[column] <= gaps.due[pool, column]
    if is_owed and gaps.over_reserved[other, column] > 0:
        return float(NEVER)
    return float(max(gaps.over_entitled[other, column], 0.0) if is_due else 0.0 if is_owed else -1.0)


@inner_kernel
def _allowed_for_each(t: Tables, slot: int, gaps: ShareGaps, pool: int, need: Ints) -> bool:
    """Whether a rule could allow evicting another pool's run for every resource that one instance lacks on its node."""
    run = t.runs[slot]
    for column in range(len(need) if t.nodes[run.node].earliest != STOPPING else 0):
        lacking = need[column] > max(0, t.free[run.node, column]) and gaps.owed[pool, column] != NEVER
        if lacking and t.holding[slot, column] > _most_held(gaps, pool, need, run.pool, column):
            return False
    return True


@kernel
def find_candidates(
    t: Tables,
    preemptor: tuple[int, int, int],
    amounts: Ints,
    whole: bool,
    gaps: ShareGaps,
    lends: Flags,
    out: Gains,
    suspects: Flags,
) -> None:
    """`preemptor` is its pool, its priority, and the id above which training jobs of that priority make way for it.

    `lends` is scratch, by pool.
    """
    pool, priority, later_than = preemptor
    for other in range(len(lends)):
        lends[other] = False
        for column in range(len(amounts)):
            lends[other] |= _most_held(gaps, pool, amounts, other, column) > 0
    for node in range(len(out.priority)):
        out.priority[node] = NEVER
    for slot in range(len(suspects)):
        run = t.runs[slot]
        if run.node == NOBODY or not run.evictable or run.ends == STOPPING:
            continue
        exempt = suspect = run.evictable == REVOCABLE
        if run.pool == pool:
            exempt = True
            suspect |= run.priority < priority or (run.priority == priority and run.training_job > later_than)
        elif lends[run.pool]:
            for column in range(len(amounts)):
                suspect = suspect or 0 < t.holding[slot, column] <= _most_held(gaps, pool, amounts, run.pool, column)
        suspects[slot] = suspect
        if suspect and (exempt or whole or _allowed_for_each(t, slot, gaps, pool, amounts)):
            for column in range(len(amounts)):
                out.total[run.node, column] += t.holding[slot, column]
                out.largest[run.node, column] = max(out.largest[run.node, column], t.holding[slot, column])
            worth = -(1 << 40) if run.evictable == REVOCABLE else run.priority
            if (worth, -run.started) < (out.priority[run.node], -out.started[run.node]):
                out.priority[run.node], out.started[run.node] = worth, run.started


@kernel
def rank_nodes(t: Tables, need: Ints, bounds: Bounds, gains: Gains, costs: Ints) -> int:
    """Fill a column of `costs` for each node that might do: the node, then what to sort by, last first."""
    found = 0
    for node in range(len(bounds.node_max)):
        tasks, might_do = 0, allowed_on(bounds, node) > 0
        for column in range(len(need) if might_do else 0):
            short = need[column] - t.free[node, column] + t.nominated[node, column] if need[column] else 0
            slot = t.nodes[node].first_run if short > 0 and t.nodes[node].earliest == STOPPING else NOBODY
            while slot != NOBODY:
                short, slot = short - t.holding[slot, column] * (t.runs[slot].ends == STOPPING), t.runs[slot].next
            might_do &= short <= gains.total[node, column]
            tasks = max(tasks, -(-short // max(gains.largest[node, column], 1)))
        if might_do:
            costs[0, found], costs[1, found], costs[2, found] = node, -gains.started[node], tasks
            costs[3, found], costs[4, found], found = gains.priority[node], tasks > 0, found + 1
    return found

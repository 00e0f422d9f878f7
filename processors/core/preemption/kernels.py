"""Kernels that narrow down where a job may preempt. They err on the hopeful side; `attempt` decides."""

from typing import NamedTuple

from paceline.processors.core.base.arrays import NOBODY, REVOCABLE, ROUNDING, STOPPING, Flags, Floats, Ints, Tables
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.quota.share_kernels import FairShare, Shares, round_down


@by_reference
class ShareGaps(NamedTuple):
    """By pool and resource, once the runs that are stopping have gone."""

    owed: Floats  # how far it is below its reservation; NEVER for what comes with the preemptor's reserved devices
    due: Floats  # how far it is below its entitlement, rounded down
    over_reserved: Floats
    over_entitled: Floats


@by_reference
class Reclaim(NamedTuple):
    """What one preemptor might take from other pools."""

    most: Floats  # by pool and resource, the most that a victim may hold; -1 where the preemptor has no right
    lends: Flags  # the pools in which any run might do
    with_devices: Flags  # the resources that come with its reserved devices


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
def _allowed_for_each(t: Tables, slot: int, need: Ints, reclaim: Reclaim) -> bool:
    """Whether a rule could allow evicting another pool's run for every resource that one instance lacks on its node."""
    run = t.runs[slot]
    for column in range(len(need) if t.nodes[run.node].earliest != STOPPING else 0):
        lacking = need[column] > max(0, t.free[run.node, column])
        if lacking and t.holding[slot, column] > reclaim.most[run.pool, column] and not reclaim.with_devices[column]:
            return False
    return True


@kernel
def find_candidates(
    t: Tables,
    preemptor: tuple[int, int, int],
    amounts: Ints,
    whole: bool,
    reclaim: Reclaim,
    out: Gains,
    suspects: Flags,
) -> None:
    """`preemptor` is its pool, its priority, and the id above which training jobs of that priority make way for it."""
    pool, priority, later_than = preemptor
    for slot in range(len(suspects)):
        run = t.runs[slot]
        if run.node == NOBODY or not run.evictable or run.ends == STOPPING:
            continue
        exempt = suspect = run.evictable == REVOCABLE
        if run.pool == pool:
            exempt = True
            suspect |= run.priority < priority or (run.priority == priority and run.training_job > later_than)
        elif reclaim.lends[run.pool]:
            for column in range(len(amounts)):
                suspect |= 0 < t.holding[slot, column] <= reclaim.most[run.pool, column]
        suspects[slot] = suspect
        if suspect and (exempt or whole or _allowed_for_each(t, slot, amounts, reclaim)):
            for column in range(len(amounts)):
                out.total[run.node, column] += t.holding[slot, column]
                out.largest[run.node, column] = max(out.largest[run.node, column], t.holding[slot, column])
            worth = -(1 << 40) if run.evictable == REVOCABLE else run.priority
            if (worth, -run.started) < (out.priority[run.node], -out.started[run.node]):
                out.priority[run.node], out.started[run.node] = worth, run.started

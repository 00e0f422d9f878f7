"""Kernels over the pool tree: what each pool is entitled to, and what it may still take."""

from typing import NamedTuple

import numpy as np

from paceline.events.limits import MAX_POOL_DEPTH
from paceline.events.specs import CORE, DEVICE
from paceline.processors.core.base.arrays import CPU, GPU, ROUNDING, TASKS, Floats, Ints, Records
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel

# The rows of a leaf pool's usage. LEAVING and NON_PREEMPTIBLE are parts of USED and NOMINATED.
USED, LEAVING, NOMINATED, NON_PREEMPTIBLE, WANTED, USAGE_ROWS = range(6)
ANY_WORK, NON_PREEMPTIBLE_WORK = range(2)
UNLIMITED = 1e30
NO_ENTITLEMENT = 1e9  # the rank of a pool that is entitled to none of what it waits for


@by_reference
class Tree(NamedTuple):
    """`order` lists the pools with parents first and siblings together; a pool's children are a span of it."""

    order: Ints
    pools: Records
    reservation: Floats
    limit: Floats
    usage: Floats
    waiting: Floats  # the part of WANTED that could start
    stranded: Floats  # use on closed nodes, whose resources are no part of the capacity


@by_reference
class Shares(NamedTuple):
    reserved: Floats  # reservations, shrunk where capacity is short
    want: Floats
    entitled: Floats


@by_reference
class FairShare(NamedTuple):
    """Where each pool stands. The middle axis of `taken` and `headroom` is ANY_WORK or NON_PREEMPTIBLE_WORK."""

    use: Floats
    taken: Floats  # its use, and the idle reservations below it that such work must stay out of
    headroom: Floats
    below_limits: Floats
    owed: Floats  # the most by which it, or a pool above it, is below its reservation
    rank: Floats  # use over entitlement; the lowest goes next


@inner_kernel
def round_down(entitled: float, column: int) -> float:
    """To whole cores and devices."""
    whole = np.floor(entitled + ROUNDING)
    return float(whole - whole % (CORE if column == CPU else DEVICE if column == GPU else 1))


@kernel
def round_all_down(entitled: Floats, out: Floats) -> None:
    for pool in range(len(out)):
        for column in range(out.shape[1]):
            out[pool, column] = round_down(entitled[pool, column], column)


@inner_kernel
def _deal(tree: Tree, shares: Shares, pool: int, column: int, spare: float, weighted: bool) -> float:
    """Weighted max-min among the children with a share, or else evenly among those without. Gives what is left."""
    children = tree.order[tree.pools[pool].first_child : tree.pools[pool].last_child]
    while spare > 1e-6:
        weights = 0.0
        for child in children:
            if shares.entitled[child, column] < shares.want[child, column]:
                weights += tree.pools[child].share if weighted else 1.0
        if weights == 0:
            break
        each, sated = spare / weights, False
        for child in children:
            lacks = shares.want[child, column] - shares.entitled[child, column]
            if 0 < lacks <= each * (tree.pools[child].share if weighted else 1.0):
                shares.entitled[child, column], spare, sated = shares.want[child, column], spare - lacks, True
        if not sated:
            for child in children:
                if shares.entitled[child, column] < shares.want[child, column]:
                    shares.entitled[child, column] += each * (tree.pools[child].share if weighted else 1.0)
            return 0.0
    return spare


@inner_kernel
def _shrink_reservations(tree: Tree, shares: Shares, column: int) -> None:
    for pool in tree.order:
        children, asked = tree.order[tree.pools[pool].first_child : tree.pools[pool].last_child], 0.0
        for child in children:
            asked += tree.reservation[child, column]
        for child in children:
            shares.reserved[child, column] = tree.reservation[child, column]
            if asked > shares.reserved[pool, column]:
                shares.reserved[child, column] *= shares.reserved[pool, column]
                shares.reserved[child, column] /= asked


@kernel
def entitle(tree: Tree, capacity: Floats, shares: Shares) -> None:
    root = tree.order[0]
    for column in range(len(capacity)):
        shares.reserved[root, column] = capacity[column]
        _shrink_reservations(tree, shares, column)
        for pool in tree.order:
            shares.want[pool, column] = tree.usage[pool, USED, column] + tree.waiting[pool, column]
        for pool in tree.order[:0:-1]:
            want = min(shares.want[pool, column], tree.limit[pool, column])
            shares.want[pool, column] = want if tree.pools[pool].lend else max(want, shares.reserved[pool, column])
            shares.want[tree.pools[pool].parent, column] += shares.want[pool, column]
        shares.entitled[root, column] = min(capacity[column], shares.want[root, column])
        for pool in tree.order:
            about, spare = tree.pools[pool], shares.entitled[pool, column]
            for child in tree.order[about.first_child : about.last_child]:
                shares.entitled[child, column] = min(shares.want[child, column], shares.reserved[child, column])
                spare -= shares.entitled[child, column]
            for turn in range(2 if about.last_child > about.first_child else 0):
                spare = _deal(tree, shares, pool, column, spare, turn == 0)


@inner_kernel
def _idle_reservation(tree: Tree, shares: Shares, out: FairShare, pool: int, work: int, column: int) -> float:
    if work == ANY_WORK and tree.pools[pool].lend:
        return 0.0
    return float(max(0.0, shares.reserved[pool, column] - out.taken[pool, work, column]))


@inner_kernel
def _lift_own_guard(tree: Tree, shares: Shares, out: FairShare, pool: int, work: int, column: int, idle: float) -> None:
    """If all the `idle` reservations are the pool's own or those above it, only limits bound it."""
    own, most, above = 0.0, UNLIMITED, pool
    while above != tree.order[0]:
        most = min(most, tree.limit[above, column] - out.taken[above, work, column] + own)
        own += _idle_reservation(tree, shares, out, above, work, column)
        above = tree.pools[above].parent
    if own + ROUNDING >= idle:
        out.headroom[pool, work, column] = max(out.headroom[pool, work, column], most)


@inner_kernel
def _rank(tree: Tree, shares: Shares, out: FairShare, pool: int) -> float:
    """Judge by what the pool waits for and cannot have in full, or if it can have all, by all it waits for."""
    scarce = plenty = -1.0
    for column in range(tree.waiting.shape[1]):
        if tree.waiting[pool, column] > 0:
            use, entitled = out.use[pool, column], shares.entitled[pool, column]
            capacity = max(shares.reserved[tree.order[0], column], 1.0)
            ratio = use / entitled if entitled >= 1 else NO_ENTITLEMENT + use / capacity
            if entitled < shares.want[pool, column] - 1e-6:
                scarce = max(scarce, ratio)
            if column != TASKS:
                plenty = max(plenty, ratio)
    return scarce if scarce >= 0 else plenty


@kernel
def measure_fair_share(tree: Tree, shares: Shares, stopping_counts: float, out: FairShare) -> None:
    """Nominations count as use. Runs that are stopping count (1) for placement, and not (0) for preemption."""
    root = tree.order[0]
    for column in range(tree.waiting.shape[1]):
        non_preemptible, idle_pools = 0.0, (0, 0)
        for pool in tree.order:
            usage = tree.usage[pool]
            use = usage[USED, column] + usage[NOMINATED, column] - (1 - stopping_counts) * usage[LEAVING, column]
            out.use[pool, column] = out.taken[pool, ANY_WORK, column] = use
            out.taken[pool, NON_PREEMPTIBLE_WORK, column] = usage[NON_PREEMPTIBLE, column]
            non_preemptible += usage[NON_PREEMPTIBLE, column]
        for pool in tree.order[:0:-1]:
            parent = tree.pools[pool].parent
            out.use[parent, column] += out.use[pool, column]
            for work in range(2):
                idle = _idle_reservation(tree, shares, out, pool, work, column)
                out.taken[parent, work, column] += out.taken[pool, work, column] + idle
                idle_pools = idle_pools[0] + (idle > 0 and work == 0), idle_pools[1] + (idle > 0 and work == 1)
        raw = out.use[root, column], non_preemptible
        for work in range(2):
            # With no reservation to stay out of, only the nodes' free resources limit a job.
            taken = out.taken[root, work, column]
            free = shares.reserved[root, column] + tree.stranded[column] - taken
            guarded = taken > raw[work]
            out.headroom[root, work, column] = free if guarded else UNLIMITED
        out.below_limits[root, column], out.owed[root, column] = UNLIMITED, 0.0
        for pool in tree.order[1:]:
            parent, limit, use = tree.pools[pool].parent, tree.limit[pool, column], out.use[pool, column]
            out.below_limits[pool, column] = min(out.below_limits[parent, column], limit - use)
            out.owed[pool, column] = max(out.owed[parent, column], shares.reserved[pool, column] - use)
            for work in range(2):
                above = max(0.0, out.headroom[parent, work, column])
                idle = _idle_reservation(tree, shares, out, pool, work, column)
                out.headroom[pool, work, column] = min(above + idle, limit - out.taken[pool, work, column])
                if idle > 0 and idle_pools[work] <= MAX_POOL_DEPTH:  # more cannot all lie above one pool
                    _lift_own_guard(tree, shares, out, pool, work, column, out.taken[root, work, column] - raw[work])
        for pool in tree.order:
            headroom = out.headroom[pool]
            headroom[ANY_WORK, column] = min(headroom[ANY_WORK, column], out.below_limits[pool, column]) + ROUNDING
            headroom[NON_PREEMPTIBLE_WORK, column] = min(
                headroom[NON_PREEMPTIBLE_WORK, column] + ROUNDING, headroom[ANY_WORK, column]
            )
    for pool in tree.order:
        out.rank[pool] = _rank(tree, shares, out, pool)


@inner_kernel
def add_use(
    tree: Tree, shares: Shares, out: FairShare, pool: int, need: Ints, count: int, non_preemptible: int
) -> None:
    """Bring `out` up to date with instances that were just charged to a pool.

    Mostly they change no pool's headroom, and then only the pools above it need looking at.
    """
    root, above, is_local = tree.order[0], pool, not non_preemptible
    while is_local:
        for column in range(len(need)):
            is_local &= tree.pools[above].lend and out.headroom[above, ANY_WORK, column] > UNLIMITED / 2
            is_local &= above in (pool, root) or out.owed[above, column] <= 0
        if above == root:
            break
        above = tree.pools[above].parent
    if not is_local:
        measure_fair_share(tree, shares, 1.0, out)
        return
    for column in range(len(need)):
        above = pool
        while True:
            out.use[above, column] += float(need[column]) * count
            out.taken[above, ANY_WORK, column] += float(need[column]) * count
            if above == root:
                break
            above = tree.pools[above].parent
        out.owed[pool, column] = max(0.0, shares.reserved[pool, column] - out.use[pool, column])
    out.rank[pool] = _rank(tree, shares, out, pool)

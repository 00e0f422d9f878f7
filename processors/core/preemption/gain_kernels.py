"""Kernels that work out the most room that a line of the queue could win on each node, under any rule."""

from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import (
    ALL_POOLS,
    CPU,
    GPU,
    MEMORY,
    NEVER,
    NOBODY,
    PREEMPTIBLE,
    REVOCABLE,
    STOPPING,
    TASKS,
    Flags,
    Floats,
    Ints,
    NodeView,
    Records,
    Tables,
)
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import FREE, view_node
from paceline.processors.core.preemption.kernels import ShareGaps
from paceline.processors.core.preemption.rules import blank_gaps
from paceline.processors.core.queue.context import Context
from paceline.processors.core.queue.room_kernels import (
    CEILING,
    FLOOR,
    Rooms,
    add_free_room,
    add_room,
    blank_rooms,
    measure_room,
)
from paceline.processors.core.queue.table import MOST, SMALLEST, QueueTable
from paceline.processors.core.quota.share_kernels import FairShare
from paceline.processors.core.quota.usage import PoolUsage

SUM_ERROR = 1e-15
COST_OF_A_ROOM = 100  # in runs scanned
RUNS_COMBINED = 6  # of one pool on one node; of more, only the sum counts

SWEEP = np.dtype(
    [
        ("number", "i8"),  # a pool that has been ruled out is not looked at again in this sweep
        ("version", "i8"),  # of the change log
        ("measured_in", "i8"),  # the version of the gaps and the loans
        ("is_surveyed", "i8"),  # the gains are of that version too
        ("has_common_rooms", "i8"),
        ("started_from", "i8"),  # older runs are left out of the gains
        ("oldest", "i8"),  # the start of the oldest that is in them
        ("now", "i8"),
        ("nodes", "i8"),
        ("runs", "i8"),
        ("preempt_after", "i8"),  # NEVER if only revocable work may be evicted
        ("between_tries", "i8"),
        ("repelled", "i8"),  # a revocable run may keep a job away by anti-affinity
        ("crowded", "i8"),
        ("budget", "i8"),
        ("wake", "i8"),  # when an entry that only has to wait will be worth an attempt
    ]
)
# What is free on a node or revocable; and what other runs hold that could go by each rule, or at all. A preemptor that
# lacks both cpu and memory needs a rule for both, so by entitlement it can count only on FOR_BOTH.
UNHELD, BY_RESERVATION, BY_ENTITLEMENT, FOR_BOTH, EVICTABLE, GAIN_ROWS = range(6)
IN_ALL, LARGEST, SPARE, HELD_ROWS = range(4)  # SPARE is in runs that its entitlement could each do without
# The rows of `resources`. The first are flags.
(
    LENT_RESERVED,  # some pool is over its reservation
    LENT_ENTITLED,
    EXCLUSIVE,  # revocable runs keep it from others
    IS_DEVICE,
    OWN,  # what a line's own pool could give it on one node
    OWED,  # the most that it may reclaim by reservation
    DUE,  # and by entitlement
    SURE,  # what it could have on that node with no other pool's runs
    AT_MOST,
    RESOURCE_ROWS,
) = range(10)


@by_reference
class Sweep(NamedTuple):
    about: Records  # one row
    future: FairShare  # once the runs that are stopping have gone
    gaps: ShareGaps
    gains: Floats  # by node
    resources: Floats
    common_rooms: Rooms
    trains: Flags  # by pool
    held: Floats  # scratch, by pool: what it holds on one node
    firsts: Ints  # scratch, for the first run of each pool there, and one more
    small: Floats  # scratch, for RUNS_COMBINED amounts


def blank_sweep(about: Records, usage: PoolUsage, nodes: int) -> Sweep:
    pools, width = usage.shares.entitled.shape
    resources = np.zeros((RESOURCE_ROWS, width))
    resources[IS_DEVICE, usage.devices] = 1
    return Sweep(
        about=about,
        future=usage.fair_share(future=True),
        gaps=blank_gaps(usage),
        gains=np.zeros((nodes, GAIN_ROWS, width)),
        resources=resources,
        common_rooms=blank_rooms(nodes, width),
        trains=np.zeros(pools, bool),
        held=np.zeros((pools, HELD_ROWS, width)),
        firsts=np.zeros(pools + 1, np.int64),
        small=np.zeros(RUNS_COMBINED),
    )


@inner_kernel
def _is_evictable(t: Tables, sweep: Sweep, slot: int) -> bool:
    run = t.runs[slot]
    return bool(run.evictable == PREEMPTIBLE and run.ends != STOPPING and run.started >= sweep.about[0].started_from)


@inner_kernel
def _is_spare(t: Tables, gaps: ShareGaps, slot: int, column: int) -> bool:
    """Whether a run's pool would keep its entitlement to this resource without it."""
    return bool(t.holding[slot, column] <= max(0.0, gaps.over_entitled[t.runs[slot].pool, column]))


@inner_kernel
def _fullest(amounts: Floats, count: int, most: float) -> float:
    """The largest sum of some of the first amounts that is no more than `most`."""
    best = 0.0
    for chosen in range(1 << count):
        together = 0.0
        for each in range(count):
            together += amounts[each] * (chosen >> each & 1)
        if together <= most:
            best = max(best, together)
    return best


@inner_kernel
def _count_run(t: Tables, sweep: Sweep, gains: Floats, slot: int, is_first: bool) -> None:
    """Toward what its pool holds on its node."""
    pool = t.runs[slot].pool
    held, for_both = sweep.held[pool], _is_spare(t, sweep.gaps, slot, CPU) and _is_spare(t, sweep.gaps, slot, MEMORY)
    for column in range(gains.shape[1]):
        amount = float(t.holding[slot, column])
        if is_first:
            held[IN_ALL, column] = held[LARGEST, column] = held[SPARE, column] = 0
        held[IN_ALL, column] += amount
        held[LARGEST, column] = max(held[LARGEST, column], amount)
        held[SPARE, column] += amount * (amount <= sweep.gaps.over_entitled[pool, column])
        gains[EVICTABLE, column] += amount
        gains[FOR_BOTH, column] += amount * for_both


@inner_kernel
def _most_spared(t: Tables, sweep: Sweep, first: int, column: int, spare: float) -> float:
    """Of one pool's runs on a node, from its first there, the most that could go within what it can spare."""
    count, slot = 0, first
    while slot != NOBODY:
        is_own = t.runs[slot].pool == t.runs[first].pool and _is_evictable(t, sweep, slot)
        if is_own and 0 < t.holding[slot, column] <= spare:
            if count == RUNS_COMBINED:
                return spare
            sweep.small[count], count = t.holding[slot, column], count + 1
        slot = t.runs[slot].next
    return _fullest(sweep.small, count, spare)


@inner_kernel
def _add_gains(t: Tables, sweep: Sweep, gains: Floats, first: int) -> None:
    """Of the runs of one pool on a node, once they are counted."""
    pool = t.runs[first].pool
    for column in range(gains.shape[1]):
        over, spare = sweep.gaps.over_reserved[pool, column], max(0.0, sweep.gaps.over_entitled[pool, column])
        held, spared = sweep.held[pool, :, column], sweep.held[pool, SPARE, column]
        gains[BY_RESERVATION, column] += min(held[IN_ALL], over + held[LARGEST]) if over > 0 else 0.0
        if spared > spare:
            spared = spare if column == TASKS else _most_spared(t, sweep, first, column, spare)
        gains[BY_ENTITLEMENT, column] += spared


@inner_kernel
def _survey(c: Context, sweep: Sweep) -> None:
    """Measure the gains, unless they are known."""
    t, q, about = c.t, c.q, sweep.about[0]
    if about.is_surveyed:
        return
    about.is_surveyed, about.has_common_rooms, about.oldest = True, False, about.now
    for pool in range(len(q.turns)):
        q.turns[pool].seen_on = NOBODY
    for node in range(sweep.about[0].nodes):
        gains, slot = sweep.gains[node], t.nodes[node].first_run
        view_node(t, node, NodeView(STOPPING, NEVER, ALL_POOLS))
        for column in range(gains.shape[1]):
            gains[UNHELD, column] = t.scratch[FREE, column]
            for row in range(UNHELD + 1, GAIN_ROWS):
                gains[row, column] = 0
        pools = 0
        while slot != NOBODY:
            run = t.runs[slot]
            if _is_evictable(t, sweep, slot):
                is_first, q.turns[run.pool].seen_on = q.turns[run.pool].seen_on != node, node
                sweep.firsts[pools], pools, about.oldest = slot, pools + is_first, min(about.oldest, run.started)
                _count_run(t, sweep, gains, slot, is_first)
            for column in range(gains.shape[1] if run.evictable == REVOCABLE and run.ends != STOPPING else 0):
                gains[UNHELD, column] += t.holding[slot, column]
            slot = run.next
        for first in sweep.firsts[:pools]:
            _add_gains(t, sweep, gains, first)


@inner_kernel
def _add_own(t: Tables, q: QueueTable, sweep: Sweep, line: int, node: int) -> None:
    """Add to OWN what the lower priorities of a line's pool hold on a node, and its equal training jobs."""
    about, slot = q.lines[line], t.nodes[node].first_run
    while slot != NOBODY:
        run = t.runs[slot]
        if (
            run.pool == about.pool
            and _is_evictable(t, sweep, slot)
            and run.priority < about.priority + (run.training_job > 0)
        ):
            for column in range(sweep.resources.shape[1]):
                sweep.resources[OWN, column] += t.holding[slot, column]
        slot = run.next


@inner_kernel
def _add_rooms(t: Tables, rooms: Rooms, sweep: Sweep, node: int, for_both: int) -> None:
    """One for a lack of cpu, one for a lack of memory and one for both. Each also has the most of all else."""
    resources, gains, is_reserved = sweep.resources, sweep.gains[node], t.nodes[node].backfill_pool != NOBODY
    if is_reserved:  # a preemptor may evict there, but may not take what is free
        add_free_room(t, rooms, node, STOPPING)
    for lacking in (CPU, MEMORY, NOBODY):
        if lacking != CPU and resources[AT_MOST, MEMORY] == resources[SURE, MEMORY]:
            break
        room, is_more = rooms.amounts[rooms.used[0]], not is_reserved
        if is_reserved:
            measure_room(t, node, NodeView(STOPPING, NEVER, ALL_POOLS), room[FLOOR])
        for column in range(resources.shape[1]):
            most = resources[AT_MOST, column]
            if column <= MEMORY and column != lacking:
                most = min(most, resources[SURE, column] + gains[for_both, column] * (lacking == NOBODY))
            room[CEILING, column] = max(0.0, min(np.floor(most * (1 + SUM_ERROR)), t.capacity[node, column]))
            is_more |= room[CEILING, column] > room[FLOOR, column] or (column == GPU and gains[EVICTABLE, GPU] > 0)
        if is_more:
            add_room(rooms, t.nodes[node].selectors, NEVER, NOBODY, is_reserved)


@inner_kernel
def _bound_node(sweep: Sweep, node: int, owed_devices: bool) -> None:
    """Set SURE and AT_MOST, from OWN, OWED and DUE."""
    resources, gains = sweep.resources, sweep.gains[node]
    for column in range(resources.shape[1]):
        sure, owed, due = (
            gains[UNHELD, column] + resources[OWN, column],
            resources[OWED, column],
            resources[DUE, column],
        )
        reserved, entitled = gains[BY_RESERVATION, column], gains[BY_ENTITLEMENT, column]
        most = max(sure, min(sure + reserved, owed), min(sure + entitled, due))
        most = max(most, min(sure + min(reserved + entitled, gains[EVICTABLE, column]), owed, due))
        if owed_devices and not resources[IS_DEVICE, column]:
            sure = most = sure + gains[EVICTABLE, column]
        resources[SURE, column], resources[AT_MOST, column] = sure, most


@inner_kernel
def _outranks(c: Context, sweep: Sweep, line: int) -> bool:
    about = c.q.lines[line]
    return bool(c.tree.pools[about.pool].lowest_priority < about.priority + sweep.trains[about.pool])


@inner_kernel
def _is_owed_devices(c: Context, sweep: Sweep, line: int, owed: Floats) -> bool:
    for column in range(len(owed)):
        if sweep.resources[IS_DEVICE, column] and c.q.bounds[c.q.lines[line].root, MOST, column] and owed[column] >= 1:
            return True
    return False


@inner_kernel
def find_rooms(c: Context, sweep: Sweep, line: int) -> None:
    """The most that one instance of a line could have on each node."""
    t, q, resources, about, nodes = c.t, c.q, sweep.resources, c.q.lines[line], sweep.about[0].nodes
    outranks, width = _outranks(c, sweep, line), resources.shape[1]
    _survey(c, sweep)
    sweep.about[0].budget -= COST_OF_A_ROOM * nodes + 2 * outranks * sweep.about[0].runs
    for column in range(width):
        resources[OWN, column] = 0
    for node in range(nodes if outranks else 0):
        _add_own(t, q, sweep, line, node)
    for column in range(width):  # its pool's lower priorities may stop counting against it
        resources[OWED, column] = sweep.gaps.owed[about.pool, column] + resources[OWN, column]
        resources[DUE, column] = sweep.gaps.due[about.pool, column] + resources[OWN, column]
    least, owed_devices = q.bounds[about.root, SMALLEST], _is_owed_devices(c, sweep, line, resources[OWED])
    is_owed = resources[OWED, CPU] >= max(1, least[CPU]) or resources[OWED, MEMORY] >= max(1, least[MEMORY])
    c.rooms.used[0] = 0
    for node in range(nodes):
        if t.nodes[node].selectors >> about.bit & 1:
            if outranks:
                for column in range(width):
                    resources[OWN, column] = 0
                _add_own(t, q, sweep, line, node)
            _bound_node(sweep, node, owed_devices)
            _add_rooms(t, c.rooms, sweep, node, EVICTABLE if is_owed else FOR_BOTH)


@inner_kernel
def find_common_rooms(c: Context, sweep: Sweep, line: int) -> bool:
    """The same for all the lines at once that could only reclaim. Says whether this line is one of them."""
    q, resources, about = c.q, sweep.resources, sweep.about[0]
    if _outranks(c, sweep, line) or _is_owed_devices(c, sweep, line, sweep.gaps.owed[q.lines[line].pool]):
        return False
    _survey(c, sweep)
    if about.has_common_rooms:
        return True
    about.has_common_rooms, sweep.common_rooms.used[0], is_owed = True, 0, False
    for column in range(resources.shape[1]):
        resources[OWN, column] = resources[OWED, column] = resources[DUE, column] = 0
        for each in q.lines:
            least = max(1, q.bounds[each.root, SMALLEST, column]) if each.entries else np.inf
            owed, due = sweep.gaps.owed[each.pool, column], sweep.gaps.due[each.pool, column]
            resources[OWED, column] = max(resources[OWED, column], owed if owed >= least else 0.0)
            resources[DUE, column] = max(resources[DUE, column], due if due >= least else 0.0)
        is_owed |= column <= MEMORY and resources[OWED, column] > 0
    for node in range(about.nodes):
        _bound_node(sweep, node, False)
        _add_rooms(c.t, sweep.common_rooms, sweep, node, EVICTABLE if is_owed else FOR_BOTH)
    return True

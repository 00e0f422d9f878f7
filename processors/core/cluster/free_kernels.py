"""What is free on a node in one job's view. It is built in scratch rows: FREE has amounts, and SLOTS devices."""

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import ALL_POOLS, GPU, NEVER, NOBODY, NOW, STOPPING, Ints, NodeView, Tables
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel

FREE, SLOTS, LATER_FREE, LATER_SLOTS, SCRATCH_ROWS = range(5)


@inner_kernel
def _free_at(t: Tables, node: int, as_of: int, row: int) -> None:
    free, slots, gpus = t.scratch[row], t.scratch[row + 1], t.nodes[node].gpus
    for column in range(t.free.shape[1]):
        free[column] = t.free[node, column]
    for device in range(gpus):
        slots[device] = t.devices[node, device]
    slot = t.nodes[node].first_run if t.nodes[node].earliest <= as_of else NOBODY
    while slot != NOBODY:
        run = t.runs[slot]
        if run.ends <= as_of:
            for column in range(t.free.shape[1]):
                free[column] += t.holding[slot, column]
            for device in range(gpus):
                slots[device] += (run.gpus >> device & 1) * min(t.holding[slot, GPU], DEVICE)
        slot = run.next


@inner_kernel
def snuggest_devices(slots: Ints, gpus: int, amount: int) -> int:
    """The lowest whole devices, or for a fraction the fullest device that it fits."""
    mask, best = 0, NOBODY
    for device in range(gpus):
        if amount >= DEVICE and slots[device] == DEVICE:
            mask, amount = mask | 1 << device, amount - DEVICE
        elif 0 < amount <= slots[device] and not mask and (best == NOBODY or slots[device] < slots[best]):
            best = device
    return mask if best == NOBODY else 1 << best


@inner_kernel
def _leave_for_later(t: Tables, node: int, start: int, with_backfill: int) -> None:
    """Cut FREE to what nominations, and if asked the backfill reservation, will leave over at `start`."""
    _free_at(t, node, start, LATER_FREE)
    free, slots, later = t.scratch[FREE], t.scratch[SLOTS], t.scratch[LATER_SLOTS]
    for column in range(t.free.shape[1]):
        kept = t.nominated[node, column] + with_backfill * t.backfill[node, column]
        free[column] = min(free[column], t.scratch[LATER_FREE, column] - kept)
    owed, gpus = t.nominated[node, GPU] + with_backfill * t.backfill[node, GPU], t.nodes[node].gpus
    snug = snuggest_devices(later, gpus, owed) if 0 < owed < DEVICE else 0  # a fraction spoils no whole device
    while owed > 0 and gpus:
        best = 0
        for device in range(gpus):
            if (snug >> device & 1, later[device], -slots[device]) > (snug >> best & 1, later[best], -slots[best]):
                best = device
        later[best] -= min(owed, DEVICE)
        owed -= DEVICE
    for device in range(gpus):
        slots[device] = min(slots[device], later[device])


@kernel
def view_node(t: Tables, node: int, view: NodeView) -> None:
    """Fill FREE and SLOTS for this node."""
    _free_at(t, node, view.as_of, FREE)
    if view.as_of == NEVER:
        return
    about = t.nodes[node]
    if about.nominations:
        _leave_for_later(t, node, max(view.as_of, STOPPING), 0)
    ignored = view.ignored == ALL_POOLS or view.ignored == about.backfill_pool
    if about.backfill_pool != NOBODY and not ignored and view.ends > about.backfill_start:
        _leave_for_later(t, node, max(view.as_of, about.backfill_start), 1)


@inner_kernel
def is_seen_as_it_is(t: Tables, node: int, view: NodeView) -> bool:
    """Whether `view_node` would give just what is free on the node."""
    return bool(view.as_of == NOW and t.nodes[node].nominations == 0 and t.nodes[node].backfill_pool == NOBODY)


@inner_kernel
def may_fit(most: Ints, node: int, need: Ints) -> bool:
    for column in range(len(need)):
        if need[column] and need[column] > most[node, column]:
            return False
    return True


@inner_kernel
def count_copies(free: Ints, slots: Ints, gpus: int, need: Ints, most: int) -> int:
    """How many instances fit, up to `most`."""
    for column in range(len(need)):
        if need[column]:
            if free[column] < need[column]:
                return 0
            if most > 1:
                most = min(most, free[column] // need[column])
    if need[GPU]:
        share, shares = min(need[GPU], DEVICE), 0
        for device in range(gpus):
            if slots[device] >= share:
                shares += slots[device] // share
        most = min(most, shares // (need[GPU] // share))
    return most


@inner_kernel
def count_on_node(t: Tables, node: int, need: Ints, view: NodeView, most: int) -> int:
    view_node(t, node, view)
    return count_copies(t.scratch[FREE], t.scratch[SLOTS], t.nodes[node].gpus, need, most)


@kernel
def count_by_node(t: Tables, need: Ints, node_max: Ints, view: NodeView, enough: int, by_node: Ints) -> int:
    """How many instances fit on each node and in all. It stops once there are `enough`."""
    total, most = 0, t.free if view.as_of == NOW else t.capacity
    for node in range(len(node_max)):
        by_node[node] = 0
        if node_max[node] > 0 and may_fit(most, node, need):
            by_node[node] = count_on_node(t, node, need, view, node_max[node])
            total += by_node[node]
            if total >= enough:
                break
    return total


@kernel
def measure_for_gang(
    t: Tables, needs: Ints, node_max: Ints, view: NodeView, rows: Ints, free: Ints, most: Ints, devices: Ints
) -> int:
    """Fill a row for each node that fits any of these needs: what is free, and how many fit. Counts the rows."""
    found = 0
    for node in range(node_max.shape[1]):
        gpus, fitting, viewed = t.nodes[node].gpus, 0, False
        for size in range(len(needs)):
            most[found, size] = 0
            if node_max[size, node] > 0 and may_fit(t.free if view.as_of == NOW else t.capacity, node, needs[size]):
                if not viewed:
                    view_node(t, node, view)
                    viewed = True
                copies = count_copies(t.scratch[FREE], t.scratch[SLOTS], gpus, needs[size], node_max[size, node])
                most[found, size], fitting = copies, fitting + copies
        if fitting:
            for column in range(free.shape[1]):
                free[found, column] = max(0, t.scratch[FREE, column])
            for device in range(devices.shape[1]):
                devices[found, device] = max(0, t.scratch[SLOTS, device]) if device < gpus else 0
            rows[found], found = node, found + 1
    return found

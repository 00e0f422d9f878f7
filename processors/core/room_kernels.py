"""How much room a node has as one job sees it. It is built in scratch rows: ROOM has amounts, and SLOTS devices."""

from paceline.events.specs import DEVICE
from paceline.processors.core.compiling import inner_kernel, kernel
from paceline.processors.core.tables import ALL_HOLDS, GPU, NEVER, NOBODY, NOW, STOPPING, Ints, Sight, Tables

ROOM, SLOTS, LATER_ROOM, LATER_SLOTS, SCRATCH_ROWS = range(5)


@inner_kernel
def _free_at(t: Tables, node: int, horizon: int, row: int) -> None:
    room, slots, gpus = t.scratch[row], t.scratch[row + 1], t.nodes[node].gpus
    for column in range(t.free.shape[1]):
        room[column] = t.free[node, column]
    for device in range(gpus):
        slots[device] = t.devices[node, device]
    slot = t.nodes[node].first_run if t.nodes[node].earliest <= horizon else NOBODY
    while slot != NOBODY:
        run = t.runs[slot]
        if run.ends <= horizon:
            for column in range(t.free.shape[1]):
                room[column] += t.holding[slot, column]
            for device in range(gpus):
                slots[device] += (run.gpus >> device & 1) * min(t.holding[slot, GPU], DEVICE)
        slot = run.next


@inner_kernel
def _leave_for_later(t: Tables, node: int, start: int, held: int) -> None:
    """Cut the room to what will be left over at `start`, once promises and (if `held` is 1) the hold are met."""
    _free_at(t, node, start, LATER_ROOM)
    room, slots, later = t.scratch[ROOM], t.scratch[SLOTS], t.scratch[LATER_SLOTS]
    for column in range(t.free.shape[1]):
        kept = t.promised[node, column] + held * t.held[node, column]
        room[column] = min(room[column], t.scratch[LATER_ROOM, column] - kept)
    owed, gpus = t.promised[node, GPU] + held * t.held[node, GPU], t.nodes[node].gpus
    while owed > 0 and gpus:
        best = 0
        for device in range(gpus):
            if (later[device], -slots[device]) > (later[best], -slots[best]):
                best = device
        later[best] -= min(owed, DEVICE)
        owed -= DEVICE
    for device in range(gpus):
        slots[device] = min(slots[device], later[device])


@kernel
def look(t: Tables, node: int, sight: Sight) -> None:
    """Fill ROOM and SLOTS for this node."""
    _free_at(t, node, sight.horizon, ROOM)
    if sight.horizon == NEVER:
        return
    about = t.nodes[node]
    if about.promises:
        _leave_for_later(t, node, max(sight.horizon, STOPPING), 0)
    lifted = sight.lifted == ALL_HOLDS or sight.lifted == about.hold_pool
    if about.hold_pool != NOBODY and not lifted and sight.ends > about.hold_start:
        _leave_for_later(t, node, max(sight.horizon, about.hold_start), 1)


@inner_kernel
def looks_as_it_is(t: Tables, node: int, sight: Sight) -> bool:
    """Whether `look` would give just what is free on the node."""
    return bool(sight.horizon == NOW and t.nodes[node].promises == 0 and t.nodes[node].hold_pool == NOBODY)


@inner_kernel
def may_fit(most: Ints, node: int, need: Ints) -> bool:
    for column in range(len(need)):
        if need[column] and need[column] > most[node, column]:
            return False
    return True


@inner_kernel
def count_copies(room: Ints, slots: Ints, gpus: int, need: Ints, most: int) -> int:
    """How many instances fit, up to `most`."""
    for column in range(len(need)):
        if need[column]:
            if room[column] < need[column]:
                return 0
            if most > 1:
                most = min(most, room[column] // need[column])
    if need[GPU]:
        share, shares = min(need[GPU], DEVICE), 0
        for device in range(gpus):
            if slots[device] >= share:
                shares += slots[device] // share
        most = min(most, shares // (need[GPU] // share))
    return most


@inner_kernel
def room_for(t: Tables, node: int, need: Ints, sight: Sight, most: int) -> int:
    look(t, node, sight)
    return count_copies(t.scratch[ROOM], t.scratch[SLOTS], t.nodes[node].gpus, need, most)


@kernel
def count_room(t: Tables, need: Ints, caps: Ints, sight: Sight, enough: int, by_node: Ints) -> int:
    """How many instances fit on each node and in all. It stops once there are `enough`."""
    total, most = 0, t.free if sight.horizon == NOW else t.capacity
    for node in range(len(caps)):
        by_node[node] = 0
        if caps[node] > 0 and may_fit(most, node, need):
            by_node[node] = room_for(t, node, need, sight, caps[node])
            total += by_node[node]
            if total >= enough:
                break
    return total


@kernel
def measure_openings(t: Tables, nodes: Ints, out: Ints) -> None:
    """Each node's room without its hold and with it. Two more columns give its whole GPUs and its emptiest one."""
    columns = t.free.shape[1]
    for index in range(len(nodes)):
        for held in range(2):
            look(t, nodes[index], Sight(NOW, NEVER, NOBODY if held else ALL_HOLDS))
            for column in range(columns):
                out[index, held, column] = t.scratch[ROOM, column]
            whole = emptiest = 0
            for device in range(t.nodes[nodes[index]].gpus):
                whole += t.scratch[SLOTS, device] == DEVICE
                emptiest = max(emptiest, t.scratch[SLOTS, device])
            out[index, held, columns], out[index, held, columns + 1] = whole, emptiest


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

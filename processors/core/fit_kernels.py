"""The fit-and-score loop: which nodes and devices can take an instance, and which of them is best.

A node's room as one job sees it is built in scratch rows: ROOM has the amounts and SLOTS the devices.
Lower scores win, and a tie goes to the node that joined first. Constant arguments are wrapped in
`int64`, or Numba would compile the callee once more for each.
"""

from typing import NamedTuple

from numba import int64

from paceline.events.specs import DEVICE
from paceline.processors.core.tables import (
    ALL_HOLDS,
    CPU,
    GPU,
    MANY,
    NEVER,
    NOBODY,
    NOW,
    STOPPING,
    Floats,
    Ints,
    Sight,
    Tables,
    kernel,
)

ROOM, SLOTS, LATER_ROOM, LATER_SLOTS, SCRATCH_ROWS = range(5)
BEST_FIT, SPREAD, TIGHT, KEEP_LEAST, NEAREST = range(5)

# What outranks what in a score. The rule's own part stays far below the last of these.
WRONG_KIND = 1e9  # work without GPUs on a GPU node
PER_INSTANCE = 1e3  # gathering a gang, or parting a service's instances
BACKFILL = -1e2  # room that is held for later costs nobody anything now


class Rule(NamedTuple):
    """How to choose among the nodes that fit."""

    score: int
    gather: bool  # on as few nodes as possible
    step: float  # added to a node's score for each instance placed on it
    bias: Floats  # added to each node's score
    scale: Floats  # by resource: one over the largest node's amount


class Mix(NamedTuple):
    """The shapes recently asked for, and what `tight` has already worked out for the shape being placed."""

    needs: Ints
    weights: Floats
    bits: Ints
    known: Floats  # by node: its stamp and score
    known_empty: Floats  # by kind of node: its welcome and score


class Bounds(NamedTuple):
    """Where instances may go. A row of `domains` gives each node's value of a label, and `left` that value's quota."""

    caps: Ints
    domains: Ints
    left: Ints


class Work(NamedTuple):
    heap: Ints
    scores: Floats
    taken: Ints  # by node: instances placed there so far
    nodes: Ints  # the result: a node and a device mask for each instance
    gpus: Ints


@kernel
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


@kernel
def _leave_for_later(t: Tables, node: int, start: int, held: int) -> None:
    """Cut the room to what will be left over at `start`, once promises and (if `held` is 1) the hold are met."""
    _free_at(t, node, start, int64(LATER_ROOM))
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
    _free_at(t, node, sight.horizon, int64(ROOM))
    if sight.horizon == NEVER:
        return
    about = t.nodes[node]
    if about.promises:
        _leave_for_later(t, node, max(sight.horizon, STOPPING), int64(0))
    lifted = sight.lifted == ALL_HOLDS or sight.lifted == about.hold_pool
    if about.hold_pool != NOBODY and not lifted and sight.ends > about.hold_start:
        _leave_for_later(t, node, max(sight.horizon, about.hold_start), int64(1))


@kernel
def _may_fit(most: Ints, node: int, need: Ints) -> bool:
    for column in range(len(need)):
        if need[column] and need[column] > most[node, column]:
            return False
    return True


@kernel
def _copies(room: Ints, slots: Ints, gpus: int, need: Ints, most: int) -> int:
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


@kernel
def _room_for(t: Tables, node: int, need: Ints, sight: Sight, most: int) -> int:
    look(t, node, sight)
    return _copies(t.scratch[ROOM], t.scratch[SLOTS], t.nodes[node].gpus, need, most)


@kernel
def count_room(t: Tables, need: Ints, caps: Ints, sight: Sight, enough: int, by_node: Ints) -> int:
    """How many instances fit on each node and in all. It stops once there are `enough`."""
    total, most = 0, t.free if sight.horizon == NOW else t.capacity
    for node in range(len(caps)):
        by_node[node] = 0
        if caps[node] > 0 and _may_fit(most, node, need):
            by_node[node] = _room_for(t, node, need, sight, caps[node])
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


@kernel
def _snuggest_devices(slots: Ints, gpus: int, amount: int) -> int:
    """The lowest whole devices, or for a fraction the fullest device that it fits."""
    mask, best = 0, NOBODY
    for device in range(gpus):
        if amount >= DEVICE and slots[device] == DEVICE:
            mask, amount = mask | 1 << device, amount - DEVICE
        elif 0 < amount <= slots[device] and not mask and (best == NOBODY or slots[device] < slots[best]):
            best = device
    return mask if best == NOBODY else 1 << best


@kernel
def _usable(room: Ints, slots: Ints, gpus: int, welcome: int, mix: Mix) -> float:
    """What a shape drawn from the mix could use of this room: of its GPUs if the node has any, else of its cpu."""
    total = 0.0
    for shape in range(len(mix.weights)):
        need = mix.needs[shape]
        if not welcome >> mix.bits[shape] & 1 or (gpus > 0) != (need[GPU] > 0):
            continue
        copies = _copies(room, slots, gpus, need, int64(MANY))
        if copies and gpus:
            reachable = 0
            for device in range(gpus):
                if slots[device] >= min(need[GPU], DEVICE):
                    reachable += slots[device]
            total += mix.weights[shape] * (reachable + copies * need[GPU]) / (2 * DEVICE)
        elif copies:
            total += mix.weights[shape] * (room[CPU] + copies * need[CPU]) / (2 * DEVICE)
    return total


@kernel
def _least_loss(t: Tables, node: int, need: Ints, mix: Mix) -> tuple[float, int]:
    """How much less the mix can use of ROOM after this instance, on the devices for which that is least."""
    room, slots, after, after_slots = t.scratch[ROOM], t.scratch[SLOTS], t.scratch[LATER_ROOM], t.scratch[LATER_SLOTS]
    gpus, welcome, fraction = t.nodes[node].gpus, t.nodes[node].welcome, 0 < need[GPU] < DEVICE
    for column in range(len(need)):
        after[column] = room[column] - need[column]
    most, best = -1.0, 0
    for choice in range(gpus if fraction else 1):
        mask = 1 << choice if fraction else _snuggest_devices(slots, gpus, need[GPU])
        worth_trying = not fraction or slots[choice] >= need[GPU]
        for device in range(gpus):
            after_slots[device] = slots[device] - (mask >> device & 1) * min(need[GPU], DEVICE)
            worth_trying &= device >= choice or slots[device] != slots[choice]
        if worth_trying:
            usable = _usable(after, after_slots, gpus, welcome, mix)
            usable -= 1e-9 * slots[choice] * fraction  # a tie goes to the fuller device
            if usable > most:
                most, best = usable, mask
    return _usable(room, slots, gpus, welcome, mix) - most, best


@kernel
def _tight(t: Tables, node: int, need: Ints, mix: Mix) -> float:
    """`_least_loss`, remembered for as long as the node does not change, and shared among like empty nodes."""
    about, empty = t.nodes[node], True
    plain = about.promises == 0 and about.hold_pool == NOBODY
    for column in range(len(need)):
        plain &= t.scratch[ROOM, column] == t.free[node, column]
        empty &= t.free[node, column] == t.capacity[node, column]
    known = mix.known_empty[about.kind] if empty else mix.known[node]
    version = float(about.welcome if empty else about.stamp)
    if not plain:
        return _least_loss(t, node, need, mix)[0]
    if known[0] != version:
        known[0], known[1] = version, _least_loss(t, node, need, mix)[0]
    return float(known[1])


@kernel
def _score(t: Tables, node: int, need: Ints, sight: Sight, rule: Rule, mix: Mix) -> float:
    """The score of the node that ROOM describes."""
    room, about, score = t.scratch[ROOM], t.nodes[node], 0.0
    for column in range(len(need)):
        if rule.score == SPREAD:
            score += (t.capacity[node, column] - room[column] + need[column]) / max(t.capacity[node, column], 1)
        elif rule.score == KEEP_LEAST:
            score += max(0, need[column] - room[column] + t.free[node, column]) * rule.scale[column]
        elif rule.score == NEAREST:
            score += max(0, need[column] - t.free[node, column]) * rule.scale[column]
        else:
            score += (room[column] - need[column]) * rule.scale[column]
    if rule.score == TIGHT:
        score = 1e-3 * score + min(_tight(t, node, need, mix), 40.0)
        score += WRONG_KIND * (about.gpus > 0 and need[GPU] == 0)
    if about.hold_pool != NOBODY and sight.ends <= about.hold_start:
        score += BACKFILL
    return float(score + rule.bias[node])


@kernel
def _sift(work: Work, size: int, at: int) -> None:
    heap, scores, node = work.heap, work.scores, work.heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and (scores[heap[child + 1]], heap[child + 1]) < (scores[heap[child]], heap[child]):
            child += 1
        if (scores[node], node) < (scores[heap[child]], heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = node


@kernel
def _take(t: Tables, node: int, need: Ints, gpus: int, sign: int) -> None:
    for column in range(len(need)):
        t.free[node, column] -= sign * need[column]
    for device in range(t.nodes[node].gpus):
        t.devices[node, device] -= sign * (gpus >> device & 1) * min(need[GPU], DEVICE)
    t.nodes[node].stamp += 1


@kernel
def _allowed(bounds: Bounds, node: int) -> int:
    most = bounds.caps[node]
    for row in range(len(bounds.domains)):
        most = min(most, bounds.left[row, bounds.domains[row, node]])
    return int(most)


@kernel
def _rank_nodes(
    t: Tables, need: Ints, count: int, enough: int, bounds: Bounds, sight: Sight, rule: Rule, mix: Mix, work: Work
) -> tuple[int, int]:
    """Heap up the nodes that fit. Gives how many there are, and their room in instances, counted up to `enough`."""
    size, room, most = 0, 0, t.free if sight.horizon == NOW else t.capacity
    for node in range(len(bounds.caps)):
        if bounds.caps[node] > 0 and _may_fit(most, node, need):
            wanted = count if rule.gather else max(1, enough - room)
            copies = _room_for(t, node, need, sight, min(_allowed(bounds, node), wanted))
            if copies > 0:
                work.scores[node] = _score(t, node, need, sight, rule, mix) - rule.gather * copies * PER_INSTANCE
                work.heap[size], work.taken[node], size, room = node, 0, size + 1, room + copies
    for at in range(size // 2 - 1, -1, -1):
        _sift(work, size, at)
    return size, room


@kernel
def _best_last_node(
    t: Tables, need: Ints, rest: int, size: int, bounds: Bounds, sight: Sight, rule: Rule, mix: Mix, work: Work
) -> None:
    """Any node that takes the rest of a gang is as good a last node as the largest: move the best one to the top."""
    best, least = 0, 0.0
    for at in range(size):
        node = work.heap[at]
        if _room_for(t, node, need, sight, min(_allowed(bounds, node), rest)) == rest:
            score = _score(t, node, need, sight, rule, mix)
            if at == 0 or (score, node) < (least, work.heap[best]):
                best, least = at, score
    work.heap[0], work.heap[best] = work.heap[best], work.heap[0]


@kernel
def choose_nodes(
    t: Tables, need: Ints, count: int, share: int, bounds: Bounds, sight: Sight, rule: Rule, mix: Mix, work: Work
) -> tuple[int, int]:
    """Choose nodes for up to `count` instances, yet for no more than one part in `share` of the room there is.

    Gives how many it placed into `work`, and the room that it saw. It leaves free room as it was,
    and uses up `bounds.left`.
    """
    size, room = _rank_nodes(t, need, count, count * share, bounds, sight, rule, mix, work)
    count, placed = min(count, max(1, room // share)), 0
    while placed < count and size:
        node, rest = work.heap[0], count - placed
        moving_on = rule.gather and placed > 0 and work.taken[node] == 0
        if moving_on and _room_for(t, node, need, sight, min(_allowed(bounds, node), rest)) == rest:
            _best_last_node(t, need, rest, size, bounds, sight, rule, mix, work)
            node = work.heap[0]
        full = work.taken[node] >= bounds.caps[node] or _allowed(bounds, node) < 1
        if full or _room_for(t, node, need, sight, int64(1)) == 0:
            size -= 1
            work.heap[0] = work.heap[size]
            _sift(work, size, int64(0))
            continue
        if rule.score == TIGHT and 0 < need[GPU] < DEVICE:
            gpus = _least_loss(t, node, need, mix)[1]
        else:
            gpus = _snuggest_devices(t.scratch[SLOTS], t.nodes[node].gpus, need[GPU])
        _take(t, node, need, gpus, int64(1))
        for row in range(len(bounds.domains)):
            bounds.left[row, bounds.domains[row, node]] -= 1
        work.nodes[placed], work.gpus[placed], placed = node, gpus, placed + 1
        work.taken[node] += 1
        if not rule.gather and placed < count and _room_for(t, node, need, sight, int64(1)):
            work.scores[node] = _score(t, node, need, sight, rule, mix) + rule.step * work.taken[node]
            _sift(work, size, int64(0))
    for index in range(placed):
        _take(t, work.nodes[index], need, work.gpus[index], int64(-1))
    return placed, room

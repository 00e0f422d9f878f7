"""Room on the nodes, in brief: only what no other node has more of. An entry that fits none of it fits no node."""

from typing import NamedTuple

import numpy as np

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import GPU, NEVER, NOBODY, Ints, NodeView, Records, Tables
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import FREE, SLOTS, view_node

ROOM = np.dtype(
    [
        ("selectors", "i8"),
        ("until", "i8"),  # NEVER, or when the backfill reservation that it is part of begins
        ("pool", "i8"),  # whose reservation that is
        ("has_floor", "i8"),  # it is only for an entry that needs more than its FLOOR
    ]
)
CEILING, FLOOR = range(2)
ROOMS_PER_NODE = 5


@by_reference
class Rooms(NamedTuple):
    """Those that any entry may use come first. The row after the last holds a room that is being made."""

    about: Records
    amounts: Ints
    used: Ints  # one number


def blank_rooms(nodes: int, width: int) -> Rooms:
    rows = ROOMS_PER_NODE * nodes + 3
    return Rooms(np.zeros(rows, ROOM), np.zeros((rows, 2, width), np.int64), np.zeros(1, np.int64))


@inner_kernel
def _is_for_any(rooms: Rooms, room: int) -> bool:
    return bool(rooms.about[room].until == NEVER and not rooms.about[room].has_floor)


@inner_kernel
def _covers(rooms: Rooms, room: int, other: int) -> bool:
    for column in range(rooms.amounts.shape[2]):
        if rooms.amounts[room, CEILING, column] < rooms.amounts[other, CEILING, column]:
            return False
    return bool(rooms.about[other].selectors & ~rooms.about[room].selectors == 0)


@inner_kernel
def _move(rooms: Rooms, source: int, target: int) -> None:
    rooms.about[target] = rooms.about[source]
    for column in range(rooms.amounts.shape[2]):
        rooms.amounts[target, CEILING, column] = rooms.amounts[source, CEILING, column]
        rooms.amounts[target, FLOOR, column] = rooms.amounts[source, FLOOR, column]


@inner_kernel
def add_room(rooms: Rooms, selectors: int, until: int, pool: int, has_floor: bool) -> None:
    """Keep the room that is being made, unless another covers it, and drop those that it covers."""
    new = rooms.used[0]
    about = rooms.about[new]
    about.selectors, about.until, about.pool, about.has_floor = selectors, until, pool, has_floor
    room, kept = 0, 0
    while room < new and _is_for_any(rooms, room):
        if _covers(rooms, room, new):
            return
        room += 1
    if not _is_for_any(rooms, new):
        rooms.used[0] += 1
        return
    _move(rooms, new, new + 1)
    for_any = 0
    for room in range(new):
        if not _covers(rooms, new + 1, room):
            _move(rooms, room, kept)
            for_any, kept = for_any + _is_for_any(rooms, kept), kept + 1
    _move(rooms, for_any, kept)
    _move(rooms, new + 1, for_any)
    rooms.used[0] = kept + 1


@inner_kernel
def measure_room(t: Tables, node: int, view: NodeView, out: Ints) -> None:
    """What is free in this view. Of GPUs, that is the most that one instance could take."""
    view_node(t, node, view)
    whole = emptiest = 0
    for device in range(t.nodes[node].gpus):
        whole += t.scratch[SLOTS, device] == DEVICE
        emptiest = max(emptiest, t.scratch[SLOTS, device])
    for column in range(len(out)):
        out[column] = max(0, t.scratch[FREE, column])
    out[GPU] = min(out[GPU], max(whole * DEVICE, emptiest))


@inner_kernel
def add_free_room(t: Tables, rooms: Rooms, node: int, as_of: int) -> None:
    """What any job may take of a node, and what only those may that pass its backfill reservation."""
    about = t.nodes[node]
    measure_room(t, node, NodeView(as_of, NEVER, NOBODY), rooms.amounts[rooms.used[0], CEILING])
    add_room(rooms, about.selectors, NEVER, NOBODY, False)
    if about.backfill_pool != NOBODY:
        measure_room(t, node, NodeView(as_of, NEVER, about.backfill_pool), rooms.amounts[rooms.used[0], CEILING])
        add_room(rooms, about.selectors, about.backfill_start, about.backfill_pool, False)


@inner_kernel
def assume_room(rooms: Rooms) -> None:
    """Until the nodes have been looked at, everything may fit."""
    rooms.used[0] = 0
    for column in range(rooms.amounts.shape[2]):
        rooms.amounts[0, CEILING, column] = NEVER
    add_room(rooms, -1, NEVER, NOBODY, False)

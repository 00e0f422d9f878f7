"""Kernels that keep the run table and each node's free resources in step."""

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import GPU, NEVER, NOBODY, STOPPING, Floats, Ints, Tables
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import inner_kernel


@inner_kernel
def give(t: Tables, node: int, amounts: Ints, gpus: int, sign: int) -> None:
    """Add an instance's amounts to a node's free resources (1), or take them from it (-1)."""
    for column in range(len(amounts)):
        t.free[node, column] += sign * amounts[column]
    device = 0
    while gpus >> device:
        if gpus >> device & 1:
            t.devices[node, device] += sign * min(amounts[GPU], DEVICE)
        device += 1
    t.nodes[node].stamp += 1


@kernel
def shift(t: Tables, nodes: Ints, gpus: Ints, needs: Ints, sign: int) -> None:
    for index in range(len(nodes)):
        give(t, nodes[index], needs[index if len(needs) > 1 else 0], gpus[index], sign)


@inner_kernel
def _charge(t: Tables, slot: int, usage: Floats, pool: int, sign: int) -> None:
    for row in range(usage.shape[1]):
        if t.runs[slot].charged_as >> row & 1:
            for column in range(usage.shape[2]):
                usage[pool, row, column] += sign * t.holding[slot, column]


@kernel
def sum_charges(t: Tables, slots: Ints, usage: Floats) -> None:
    """As if all were of pool 0."""
    for slot in slots:
        _charge(t, slot, usage, 0, 1)


@kernel
def add_runs(t: Tables, usage: Floats, batch: Ints) -> None:
    """For each stretch of like runs, `batch` has their count, their terms and their need, then four numbers each."""
    at, width = 0, t.holding.shape[1]
    while at < len(batch):
        count, terms, need = batch[at], batch[at + 1 : at + 8], batch[at + 8 : at + 8 + width]
        at += 8 + width
        for _ in range(count):
            slot, run, node = batch[at], t.runs[batch[at]], t.nodes[batch[at + 2]]
            run.pool, run.ends, run.started = terms[0], terms[1], terms[2]
            run.priority, run.evictable, run.charged_as, run.training_job = terms[3], terms[4], terms[5], terms[6]
            run.id, run.node, run.gpus = batch[at + 1], batch[at + 2], batch[at + 3]
            run.previous, run.next = NOBODY, node.first_run
            if node.first_run != NOBODY:
                t.runs[node.first_run].previous = slot
            node.first_run, node.earliest = slot, min(node.earliest, run.ends)
            for column in range(width):
                t.holding[slot, column] = need[column]
            give(t, run.node, need, run.gpus, -1)
            _charge(t, slot, usage, run.pool, 1)
            at += 4


@kernel
def mark_stopping(t: Tables, usage: Floats, slots: Ints, charged_as: int) -> None:
    for slot in slots:
        run = t.runs[slot]
        run.ends = t.nodes[run.node].earliest = STOPPING
        if run.charged_as:
            _charge(t, slot, usage, run.pool, -1)
            run.charged_as = charged_as
            _charge(t, slot, usage, run.pool, 1)


@kernel
def remove_runs(t: Tables, usage: Floats, slots: Ints) -> None:
    for slot in slots:
        run = t.runs[slot]
        node = t.nodes[run.node]
        if run.previous == NOBODY:
            node.first_run = run.next
        else:
            t.runs[run.previous].next = run.next
        if run.next != NOBODY:
            t.runs[run.next].previous = run.previous
        give(t, run.node, t.holding[slot], run.gpus, 1)
        _charge(t, slot, usage, run.pool, -1)
        earliest, other = NEVER, node.first_run
        while other != NOBODY and earliest > node.earliest:
            earliest, other = min(earliest, t.runs[other].ends), t.runs[other].next
        node.earliest = earliest
        run.node, run.ends, run.evictable = NOBODY, NEVER, 0

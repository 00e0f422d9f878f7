"""How good a node is for an instance. Lower scores win.

`tight` keeps the most resources usable by the shapes that the cluster is asked for. It maximises the sum, over those
shapes, of how often each is asked for times the logarithm of what it can use in the whole cluster. So a resource's
price is demand over supply, and work that can go anywhere leaves scarce nodes to the work that can go nowhere else.
"""

from typing import NamedTuple

import numpy as np

from paceline.events.specs import CORE, DEVICE
from paceline.processors.core.base.arrays import (
    CPU,
    GPU,
    MEMORY,
    NOBODY,
    ROUNDING,
    TASKS,
    Floats,
    Ints,
    Records,
    Tables,
)
from paceline.processors.core.base.jit import kernel, vector_kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import FREE, LATER_FREE, LATER_SLOTS, SLOTS, snuggest_devices

BEST_FIT, SPREAD, TIGHT, KEEP_LEAST, NEAREST = range(5)

# What outranks what in a score. A rule's own part is about 1 for each resource at most.
FAILED_THERE = 1e10  # a retry on a node that has failed it
WRONG_KIND = 1e9  # work without GPUs on a GPU node
PER_INSTANCE = 1e3  # gathering a gang, or parting a service's instances
BACKFILL = -1e2  # what is reserved for later is of no use to others now
SNUGNESS = 1e-4  # under `tight`, best fit settles near ties
FULLER_DEVICE = 1e-10
ONE, TWO, THREE = map(np.uint64, (1, 2, 3))
ENDLESS = 1e18  # copies

# The rows of `Mix.shapes`. UNIT is what a shape needs of GPUs, or if none, of cpu. The rest are scratch: what it could
# reach of GPUs, the most copies that its devices and named resources allow, and what it could use in all.
UNIT, REACHABLE, MOST_COPIES, USABLE, SHAPE_ROWS = range(5)

# Scores are remembered under a hash of all that they depend on. A newer one overwrites whatever has its row.
MEMO = np.dtype([("key", "i8"), ("score", "f8"), ("copies", "i8")])
MEMO_ROWS = 1 << 16
SEED, STIRRER = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D


@by_reference
class Rule(NamedTuple):
    """How to choose among the nodes that fit."""

    score: int
    gather: bool  # on as few nodes as possible
    step: float  # added to a node's score for each instance placed on it
    bias: Floats  # added to each node's score
    scale: Floats  # by resource: one over the largest node's amount


@by_reference
class Mix(NamedTuple):
    """The shapes recently asked for, in the order of how much GPU they need, and the scores worked out so far."""

    per_need: Floats  # by resource and then by shape: one over the need, or infinity
    bits: Ints  # of each shape's selector
    prices: Floats  # of a unit that the shape can use
    shapes: Floats  # by row and then by shape
    without_gpus: int  # how many shapes
    version: int  # changes whenever the same node may score differently
    memo: Records
    prints: Ints  # by node: a stamp, and the hash of the node as it then was


@inner_kernel
def stir(key: int, value: int) -> int:
    key = (key ^ value) * STIRRER
    return key ^ (key >> 32 & 0xFFFFFFFF)


@inner_kernel
def hash_free(t: Tables, node: int, row: int) -> int:
    key = stir(stir(SEED, t.nodes[node].kind), t.nodes[node].selectors)
    for column in range(t.free.shape[1]):
        key = stir(key, t.scratch[row, column])
    for device in range(t.nodes[node].gpus):
        key = stir(key, t.scratch[row + 1, device])
    return key


@inner_kernel
def _usable_devices(slots: Ints, gpus: int, amount: int) -> tuple[float, float]:
    """What is free on the devices that could take a share of this amount, and how many such amounts they hold."""
    share, reachable, shares = min(amount, DEVICE), 0, 0
    for device in range(gpus):
        if slots[device] >= share:
            reachable, shares = reachable + slots[device], shares + int(slots[device] / share)
    return float(reachable), float(shares if amount <= DEVICE else shares * DEVICE // amount)


@inner_kernel
def _has(free: Ints, column: int) -> float:
    return float(max(free[column], 0) + ROUNDING)


@vector_kernel
def _fill_usable(
    per_need: Floats,
    shapes: Floats,
    bits: Ints,
    first: int,
    count: int,
    free: tuple[float, float, float, float],
    cpu: float,
    selectors: int,
) -> None:
    last = first + count
    per_cpu, per_memory = per_need[CPU, first:last], per_need[MEMORY, first:last]
    per_gpu, per_task = per_need[GPU, first:last], per_need[TASKS, first:last]
    unit, reachable, most = shapes[UNIT, first:last], shapes[REACHABLE, first:last], shapes[MOST_COPIES, first:last]
    usable, own_bits = shapes[USABLE, first:last], bits[first:last]
    for shape in range(len(usable)):
        copies = min(free[CPU] * per_cpu[shape], free[MEMORY] * per_memory[shape], most[shape])
        copies = min(copies, free[GPU] * per_gpu[shape], free[TASKS] * per_task[shape])
        amount, fits = (
            (cpu + reachable[shape] + copies * unit[shape]) / 2,
            (copies >= 1) & (selectors >> own_bits[shape] & 1 != 0),
        )
        usable[shape] = amount if fits else 0.0


@inner_kernel
def _dot(prices: Floats, amounts: Floats) -> float:
    """In four sums, so that no addition waits for the one before."""
    one, two, three, four, fours = 0.0, 0.0, 0.0, 0.0, len(prices) >> 2
    for each in range(fours):
        at = np.uint64(4 * each)  # an unsigned index is not checked for being negative
        one, two = one + prices[at] * amounts[at], two + prices[at + ONE] * amounts[at + ONE]
        three, four = three + prices[at + TWO] * amounts[at + TWO], four + prices[at + THREE] * amounts[at + THREE]
    for each in range(4 * fours, len(prices)):
        one += prices[each] * amounts[each]
    return one + two + three + four


@inner_kernel
def _measure_usable(t: Tables, node: int, row: int, mix: Mix) -> float:
    """What each shape could use of this scratch row: of GPUs if the node has any, else of cpu. Gives its price.

    That is halfway between what one instance could reach and what a run of them would fill. The run is cut by
    each resource in proportion and not to whole instances, as other shapes will take the remainders.
    """
    free, gpus, shapes, prices = t.scratch[row], t.nodes[node].gpus, mix.shapes, mix.prices
    first, last = (mix.without_gpus, len(prices)) if gpus else (0, mix.without_gpus)
    amount, reachable, most, width = 0.0, 0.0, ENDLESS, len(mix.per_need)
    for shape in range(first, last if gpus or width > TASKS + 1 else first):
        if gpus and shapes[UNIT, shape] != amount:
            amount = shapes[UNIT, shape]
            reachable, most = _usable_devices(t.scratch[row + 1], gpus, int(amount))
        copies = most
        for column in range(TASKS + 1, width):
            copies = min(copies, _has(free, column) * mix.per_need[column, shape])
        shapes[REACHABLE, shape], shapes[MOST_COPIES, shape] = reachable, copies
    has = _has(free, CPU), _has(free, MEMORY), _has(free, GPU), _has(free, TASKS)
    cpu = 0.0 if gpus else float(free[CPU])
    _fill_usable(mix.per_need, shapes, mix.bits, first, last - first, has, cpu, t.nodes[node].selectors)
    return _dot(prices[first:last], shapes[USABLE, first:last])


@kernel
def measure_supply(t: Tables, nodes: int, mix: Mix, supply: Floats) -> None:
    """Add up the free resources that each shape could use."""
    last = 0
    for node in range(nodes):
        for column in range(t.free.shape[1]):
            t.scratch[FREE, column] = t.free[node, column]
        for device in range(t.nodes[node].gpus):
            t.scratch[SLOTS, device] = t.devices[node, device]
        key = hash_free(t, node, FREE)
        if key != last:
            _measure_usable(t, node, FREE, mix)
        last = key
        for shape in range(mix.without_gpus, len(supply)) if t.nodes[node].gpus else range(mix.without_gpus):
            supply[shape] += mix.shapes[USABLE, shape]


@inner_kernel
def _worth(t: Tables, node: int, row: int, mix: Mix) -> float:
    key = stir(hash_free(t, node, row), mix.version)
    known = mix.memo[key & (MEMO_ROWS - 1)]
    if known.key != key:
        known.key, known.score = key, _measure_usable(t, node, row, mix)
    return float(known.score)


@inner_kernel
def least_loss(t: Tables, node: int, need: Ints, mix: Mix) -> tuple[float, int]:
    """How much less FREE is worth after this instance, on the devices for which that is least."""
    slots, after_slots = t.scratch[SLOTS], t.scratch[LATER_SLOTS]
    gpus, fraction = t.nodes[node].gpus, 0 < need[GPU] < DEVICE
    for column in range(len(need)):
        t.scratch[LATER_FREE, column] = t.scratch[FREE, column] - need[column]
    most, best = -1.0, 0
    for choice in range(gpus if fraction else 1):
        mask = 1 << choice if fraction else snuggest_devices(slots, gpus, need[GPU])
        worth_trying = not fraction or slots[choice] >= need[GPU]
        for device in range(gpus):
            after_slots[device] = slots[device] - (mask >> device & 1) * min(need[GPU], DEVICE)
            worth_trying &= device >= choice or slots[device] != slots[choice]
        if worth_trying:
            worth = _worth(t, node, LATER_FREE, mix) - FULLER_DEVICE * slots[choice] * fraction
            if worth > most:
                most, best = worth, mask
    return _worth(t, node, FREE, mix) - most, best


@inner_kernel
def left_over(t: Tables, node: int, need: Ints, rule: int, scale: Floats) -> float:
    """A rule's score for the amounts alone, of the node that FREE describes. NEAREST does not look at FREE."""
    score = 0.0
    for column in range(len(need)):
        left = t.scratch[FREE, column] - need[column]
        if column == TASKS:
            continue
        if rule == SPREAD:
            score += (t.capacity[node, column] - left) / max(t.capacity[node, column], 1)
        elif rule == KEEP_LEAST:
            score += max(0, t.free[node, column] - left) * scale[column]
        elif rule == NEAREST:
            score += max(0, need[column] - t.free[node, column]) * scale[column]
        else:
            score += left * scale[column]
    return score


@inner_kernel
def score_node(t: Tables, node: int, need: Ints, ends: int, rule: Rule, mix: Mix) -> float:
    """The score, before any bias, of the node that FREE describes."""
    about, score, asks = t.nodes[node], left_over(t, node, need, rule.score, rule.scale), False
    for column in range(len(need)):
        asks |= column != TASKS and need[column] > 0
    if not asks:  # there is nothing to pack, so it goes where the fewest tasks run for the node's size
        score = (t.capacity[node, TASKS] - t.scratch[FREE, TASKS] + 1) / max(t.capacity[node, CPU] / CORE, 1.0)
        score = score / (score + 1) + WRONG_KIND * (rule.score == TIGHT and about.gpus > 0)
    elif rule.score == TIGHT:
        score = SNUGNESS * score + least_loss(t, node, need, mix)[0] + WRONG_KIND * (about.gpus > 0 and need[GPU] == 0)
    if about.backfill_pool != NOBODY and ends <= about.backfill_start:
        score += BACKFILL
    return score

"""The search for a gang of unlike groups that the greedy pass could not place. It packs members onto nodes as bins."""

from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import GPU, MANY, Floats, Ints, NodeView
from paceline.processors.core.cluster import free_kernels
from paceline.processors.core.cluster.labels import UNLABELLED
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.packing import TOLERANCE, Budget, Problem, pack
from paceline.processors.core.fit.packing_bounds import Supply, close_supply, rough_supply
from paceline.processors.core.fit.select_kernels import Bounds
from paceline.processors.core.jobs.asks import Part

MAX_STEPS = 4000
STEPS_PER_MEMBER = 2  # more, so that a large gang can reach its last node
FORECAST_STEPS = 200  # to ask whether it will fit at some time, which backfill does for many times in each round
MAX_SIZES = 64
REMEMBERED_FAILURES = 256

Members = list[tuple[int, int]]  # a node and a device mask for each


class Gang(NamedTuple):
    """Groups that need the same, and may use the same nodes, count as one size."""

    needs: Ints
    counts: Ints
    node_max: Ints  # by size and node
    bounds: Bounds
    within: Ints  # each node's value of that label, or without one the same for all
    bias: Floats


class Nodes(NamedTuple):
    """Those that fit at least one member."""

    rows: Ints
    free: Ints
    most: Ints
    devices: Ints

    def take(self, chosen: Ints) -> "Nodes":
        return Nodes(*(column[chosen] for column in self))


def by_size(parts: tuple[Part, ...], only: dict[int, Ints] | None) -> list[list[Part]]:
    sizes = defaultdict(list)
    for part in parts:
        sizes[part.need.tobytes(), part.group if only and part.group in only else -1].append(part)
    return list(sizes.values())


class GangSearch:
    """It remembers the inputs on which it failed. That saves time, and changes no answer."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._failed: set[bytes] = set()

    def run(self, gang: Gang, view: NodeView, forecast: bool) -> list[Members] | None:
        """The members of each size. None if they have no placement, or if the bound on steps is reached first."""
        steps = FORECAST_STEPS if forecast else MAX_STEPS + STEPS_PER_MEMBER * int(gang.counts.sum())
        nodes = _measure(self._cluster, gang, view)
        if (nodes.most.sum(axis=0) < gang.counts).any() or (nodes.most.max(axis=0) * steps < gang.counts).any():
            return None
        needs, nodes = _dimensions(gang, nodes)
        labels = np.vstack([gang.within, *gang.bounds.domains])[:, nodes.rows]
        key = _digest(np.array(steps), needs, gang.needs, gang.counts, *nodes, labels, gang.bounds.left)
        key += _digest(gang.bias[nodes.rows])
        if key in self._failed:
            return None
        if (members := _search(gang, needs, nodes, Budget(steps))) is None:
            self._failed = {key} if len(self._failed) >= REMEMBERED_FAILURES else self._failed | {key}
        return members


def _search(gang: Gang, needs: Ints, nodes: Nodes, budget: Budget) -> list[Members] | None:
    """Each domain of `within` in turn. Preferred nodes are filled first, and then the smallest."""
    supply, domains, tried = rough_supply(needs, nodes.free, nodes.most), gang.within[nodes.rows], set()
    if not len(_likely(domains, gang.counts, supply)):
        return None
    supply = close_supply(needs, nodes.free, nodes.most, supply)
    size = (nodes.most * (1 << 20) // gang.counts).sum(axis=1)
    order, likely = np.lexsort((*nodes.free.T, size, gang.bias[nodes.rows])), _likely(domains, gang.counts, supply)
    for domain in likely:
        own = nodes.take(chosen := order[domains[order] == domain])
        limits = _shared_limits(gang.bounds, own)
        if (key := _digest(own.free, own.most, own.devices, *limits)) in tried:
            continue
        tried.add(key)
        problem = Problem(
            needs, gang.counts, own.free, own.most, supply._replace(by_bin=supply.by_bin[chosen]), *limits
        )
        kept = 0 if domain == likely[-1] else budget.steps // 2  # so that a hard domain cannot hide an easy one
        budget.steps -= kept
        if members := _place(problem, own, gang.needs[:, GPU], budget):
            return members
        budget.steps += kept
        if budget.steps <= 0:
            break
    return None


def _digest(*arrays: Ints | Floats) -> bytes:
    return sha256(b"".join(repr(each.shape).encode() + each.tobytes() for each in arrays)).digest()


def _measure(cluster: Cluster, gang: Gang, view: NodeView) -> Nodes:
    count, bounds = len(cluster), gang.bounds
    allowed = np.full(count, MANY)
    for domains, left in zip(bounds.domains, bounds.left, strict=True):
        allowed = np.minimum(allowed, left[domains])
    widths = len(cluster.columns), len(gang.counts), cluster.widest if gang.needs[:, GPU].any() else 0
    rows, (free, most, devices) = np.empty(count, np.int64), (np.empty((count, width), np.int64) for width in widths)
    node_max = np.minimum(np.minimum(gang.node_max, allowed), gang.counts[:, None])
    found = free_kernels.measure_for_gang(cluster.tables, gang.needs, node_max, view, rows, free, most, devices)
    chosen = rows[:found]
    return Nodes(chosen, np.column_stack([free[:found], allowed[chosen]]), most[:found], devices[:found])


def _dimensions(gang: Gang, nodes: Nodes) -> tuple[Ints, Nodes]:
    """Resources, `max_per`, and shares of devices. Only what a gang could use counts, so that more nodes are alike."""
    gpus = gang.needs[:, GPU]
    shares, whole = np.minimum(gpus, DEVICE), np.maximum(1, gpus // DEVICE)
    units = sorted(set(shares.tolist()) - {0})
    needs = np.column_stack([gang.needs, np.ones(len(gpus), np.int64), *(shares // unit * whole for unit in units)])
    free = np.column_stack([nodes.free, *((nodes.devices // unit).sum(axis=1) for unit in units)])
    usable = nodes.most @ needs
    binding = (free < usable).any(axis=0)
    needs, free = needs[:, binding], np.minimum(free, usable)[:, binding]
    unit = np.gcd.reduce(needs, axis=0)
    return needs // unit, nodes._replace(free=free // unit)


def _likely(domains: Ints, counts: Ints, supply: Supply) -> Ints:
    """The domains whose supply suffices. The roomiest lead, since a search is likeliest to succeed there."""
    totals = np.column_stack([np.bincount(domains, column) for column in supply.by_bin.T])
    room = (totals / (counts @ supply.weights)).min(axis=1)
    room[UNLABELLED] = 0
    return np.argsort(-room, kind="stable")[: (room >= 1 - TOLERANCE).sum()]


def _shared_limits(bounds: Bounds, nodes: Nodes) -> tuple[Ints, Ints]:
    """The keys of `max_per` that several of these nodes could pass together."""
    limits = []
    for domains, left in zip(bounds.domains, bounds.left, strict=True):
        values, own = np.unique(domains[nodes.rows], return_inverse=True)
        fitting = np.bincount(own, nodes.most.sum(axis=1)).astype(np.int64)
        if ((fitting > left[values]) & (np.bincount(own) > 1)).any():
            limits.append((own, np.minimum(left[values], fitting)))
    width = max((len(left) for _, left in limits), default=0)
    padded = np.array([np.pad(left, (0, width - len(left))) for _, left in limits], np.int64)
    return np.array([own for own, _ in limits], np.int64), padded.reshape(len(limits), width)


def _place(problem: Problem, nodes: Nodes, gpus: Ints, budget: Budget) -> list[Members] | None:
    known: dict[bytes, list[list[int]] | None] = {}

    def masks_on(index: int, pattern: Ints) -> list[list[int]] | None:
        key = nodes.devices[index].tobytes() + pattern.tobytes()
        if key not in known:
            known[key] = _choose_devices(gpus, pattern, nodes.devices[index], budget)
        return known[key]

    # The dimensions tell exactly what a node's devices hold, unless members take fractions of different sizes.
    mixed = len({amount for amount in gpus.tolist() if 0 < amount < DEVICE}) > 1
    patterns = pack(problem, budget, (lambda index, pattern: masks_on(index, pattern) is not None) if mixed else None)
    if patterns is None:
        return None
    members: list[Members] = [[] for _ in gpus]
    for index in np.flatnonzero(patterns.any(axis=1)).tolist():
        masks = masks_on(index, patterns[index])
        assert masks is not None
        for own, its_masks in zip(members, masks, strict=True):
            own += [(int(nodes.rows[index]), mask) for mask in its_masks]
    return members


def _choose_devices(gpus: Ints, pattern: Ints, devices: Ints, budget: Budget) -> list[list[int]] | None:
    """A mask for each member on one node. Fractions take the fullest device, or failing that are packed in turn."""
    free, masks = devices.copy(), [[0] * count for count in pattern.tolist()]
    for size in np.flatnonzero(gpus >= DEVICE):
        for member in range(pattern[size]):
            whole = np.flatnonzero(free == DEVICE)[: gpus[size] // DEVICE]
            free[whole], masks[size][member] = 0, int((1 << whole).sum())
    sizes = np.flatnonzero((gpus % DEVICE > 0) & (pattern > 0))
    if not len(sizes):
        return masks
    order = np.argsort(free, kind="stable")
    most = np.minimum(free[order, None] // gpus[sizes], pattern[sizes])
    needs, room = gpus[sizes, None], free[order, None]
    taken: Ints | None = most
    if len(sizes) > 1:
        taken = pack(Problem(needs, pattern[sizes], room, most, rough_supply(needs, room, most)), budget)
    if taken is None:
        return None
    for size, counts in zip(sizes, taken.T, strict=True):
        masks[size] = (1 << np.repeat(order, counts)[: pattern[size]]).tolist()
    return masks

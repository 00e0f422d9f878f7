"""The fit-and-score loop: which nodes and devices a job's instances go to. A tie goes to the node that joined first."""

from typing import NamedTuple

from paceline.events.specs import DEVICE
from paceline.processors.core.base.arrays import GPU, MANY, NOW, Floats, Ints, NodeView, Tables
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.base.numba_patches import by_reference, inner_kernel
from paceline.processors.core.cluster.free_kernels import (
    FREE,
    SLOTS,
    count_on_node,
    is_seen_as_it_is,
    may_fit,
    snuggest_devices,
    view_node,
)
from paceline.processors.core.cluster.run_kernels import give
from paceline.processors.core.fit.score_kernels import (
    MEMO_ROWS,
    PER_INSTANCE,
    SEED,
    TIGHT,
    Mix,
    Rule,
    hash_free,
    least_loss,
    score_node,
    stir,
)


@by_reference
class Bounds(NamedTuple):
    """Where instances may go."""

    node_max: Ints
    domains: Ints  # a row for each key of `max_per`, with each node's value of that label
    left: Ints  # a row for each key, with how many more instances each value may take


@by_reference
class Work(NamedTuple):
    heap: Ints
    scores: Floats
    taken: Ints  # by node: instances placed there so far
    nodes: Ints  # the result: a node and a device mask for each instance
    gpus: Ints


@inner_kernel
def _before(scores: Floats, node: int, other: int) -> bool:
    return bool(scores[node] < scores[other] or (scores[node] == scores[other] and node < other))


@inner_kernel
def _sift(work: Work, size: int, at: int) -> None:
    heap, scores, node = work.heap, work.scores, work.heap[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _before(scores, heap[child + 1], heap[child]):
            child += 1
        if _before(scores, node, heap[child]):
            break
        heap[at], at = heap[child], child
    heap[at] = node


@inner_kernel
def allowed_on(bounds: Bounds, node: int) -> int:
    most = bounds.node_max[node]
    for row in range(len(bounds.domains)):
        most = min(most, bounds.left[row, bounds.domains[row, node]])
    return int(most)


@inner_kernel
def _size_up(t: Tables, node: int, need: Ints, view: NodeView, rule: Rule, mix: Mix) -> tuple[int, float]:
    """How many instances fit on the node, and its score."""
    copies = count_on_node(t, node, need, view, MANY)
    return copies, score_node(t, node, need, view.ends, rule, mix) if copies > 0 else 0.0


@inner_kernel
def _rank_nodes(
    t: Tables, need: Ints, count: int, bounds: Bounds, view: NodeView, rule: Rule, mix: Mix, work: Work
) -> tuple[int, int]:
    """Heap up the nodes that fit. Gives how many there are, and how many instances they fit.

    Nodes that are alike score alike, so most scores come from the memo.
    """
    size, fitting, most = 0, 0, t.free if view.as_of == NOW else t.capacity
    node_max, prints, memo, heap, scores = bounds.node_max, mix.prints, mix.memo, work.heap, work.scores
    question = stir(stir(SEED, mix.version), rule.score)
    for column in range(len(need)):
        question = stir(question, need[column])
    for node in range(len(node_max)):
        if node_max[node] <= 0 or not may_fit(most, node, need):
            continue
        if is_seen_as_it_is(t, node, view):
            if prints[node, 0] != t.nodes[node].stamp:
                view_node(t, node, view)
                prints[node, 0], prints[node, 1] = t.nodes[node].stamp, hash_free(t, node, FREE)
            key = prints[node, 1] ^ question
            known = memo[key & (MEMO_ROWS - 1)]
            if known.key != key:
                known.copies, known.score = _size_up(t, node, need, view, rule, mix)
                known.key = key
            copies, score = known.copies, known.score
        else:
            copies, score = _size_up(t, node, need, view, rule, mix)
        copies = min(copies, allowed_on(bounds, node))
        if copies > 0:
            scores[node] = score + rule.bias[node] - rule.gather * min(copies, count) * PER_INSTANCE
            heap[size], work.taken[node], fitting = node, 0, fitting + copies
            if scores[node] < scores[heap[0]]:
                heap[0], heap[size] = node, heap[0]
            size += 1
    for at in range(size // 2 - 1 if count > 1 else -1, -1, -1):
        _sift(work, size, at)
    return size, min(fitting, MANY)


@inner_kernel
def _best_last_node(
    t: Tables, need: Ints, rest: int, size: int, bounds: Bounds, view: NodeView, rule: Rule, mix: Mix, work: Work
) -> None:
    """Any node that takes the rest of a gang is as good a last node as the largest: move the best one to the top."""
    best, least = 0, 0.0
    for at in range(size):
        node = work.heap[at]
        if count_on_node(t, node, need, view, min(allowed_on(bounds, node), rest)) == rest:
            score = score_node(t, node, need, view.ends, rule, mix) + rule.bias[node]
            if at == 0 or (score, node) < (least, work.heap[best]):
                best, least = at, score
    work.heap[0], work.heap[best] = work.heap[best], work.heap[0]


@kernel
def choose_nodes(
    t: Tables, need: Ints, count: int, share: int, bounds: Bounds, view: NodeView, rule: Rule, mix: Mix, work: Work
) -> int:
    """Choose nodes for up to `count` instances, yet for no more than one part in `share` of those that fit.

    Gives how many it placed into `work`. It leaves free resources as they were, and uses up `bounds.left`.
    """
    size, fitting = _rank_nodes(t, need, count, bounds, view, rule, mix, work)
    count, placed = min(count, max(1, fitting // share)), 0
    while placed < count and size:
        node, rest = work.heap[0], count - placed
        moving_on = rule.gather and placed > 0 and work.taken[node] == 0
        if moving_on and count_on_node(t, node, need, view, min(allowed_on(bounds, node), rest)) == rest:
            _best_last_node(t, need, rest, size, bounds, view, rule, mix, work)
            node = work.heap[0]
        full = work.taken[node] >= bounds.node_max[node] or allowed_on(bounds, node) < 1
        if full or count_on_node(t, node, need, view, 1) == 0:
            size -= 1
            work.heap[0] = work.heap[size]
            _sift(work, size, 0)
            continue
        if rule.score == TIGHT and 0 < need[GPU] < DEVICE:
            gpus = least_loss(t, node, need, mix)[1]
        else:
            gpus = snuggest_devices(t.scratch[SLOTS], t.nodes[node].gpus, need[GPU])
        give(t, node, need, gpus, -1)
        for row in range(len(bounds.domains)):
            bounds.left[row, bounds.domains[row, node]] -= 1
        work.nodes[placed], work.gpus[placed], placed = node, gpus, placed + 1
        work.taken[node] += 1
        if not rule.gather and placed < count and count_on_node(t, node, need, view, 1):
            work.scores[node] = (
                score_node(t, node, need, view.ends, rule, mix) + rule.bias[node] + rule.step * work.taken[node]
            )
            _sift(work, size, 0)
    for index in range(placed):
        give(t, work.nodes[index], need, work.gpus[index], 1)
    return placed

"""Finds the entries of which an empty cluster would fit another number, now that the nodes have changed."""

import numpy as np

from paceline.processors.core.base.arrays import NEVER, NOBODY, Ints, NodeView, Tables
from paceline.processors.core.base.jit import kernel
from paceline.processors.core.cluster.free_kernels import count_by_node
from paceline.processors.core.queue.table import MOST, SMALLEST, QueueTable


@kernel
def find_outdated(t: Tables, q: QueueTable, line: int, node_max: Ints, by_node: Ints, need: Ints, out: Ints) -> int:
    """Fill `out` with the jobs of those in a line, and give their number. `by_node` and `need` are scratch."""
    empty, found, size, q.stack[0] = NodeView(NEVER, NEVER, NOBODY), 0, 1, q.lines[line].root
    while size:
        size -= 1
        index = q.stack[size]
        entry = q.entries[index]
        for column in range(len(need)):
            need[column] = min(np.ceil(q.bounds[index, MOST, column]), NEVER)
        if entry.most_instances <= 1 and count_by_node(t, need, node_max, empty, 1, by_node):
            continue
        if entry.instances:
            own, instances = q.needs[entry.job_class, SMALLEST], entry.instances + 0  # the sum has 64 bits
            if min(count_by_node(t, own, node_max, empty, instances, by_node), instances) != entry.feasible:
                out[found], found = entry.job, found + 1
        for child in (entry.left, entry.right):
            if child != NOBODY:
                q.stack[size], size = child, size + 1
    return found

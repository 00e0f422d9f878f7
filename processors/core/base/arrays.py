"""The arrays that the kernels work on, and the constants that they share."""

from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from paceline.processors.core.base.numba_patches import by_reference

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Records = NDArray[Any]

CPU, MEMORY, GPU, TASKS = range(4)  # the first resource columns; named resources follow
SLACK_COLUMNS = slice(CPU, MEMORY + 1)  # only these are ever overcommitted
DEVICE_SLOTS = 64
MANY = 1 << 40  # more instances than any job has
NOBODY = -1
ROUNDING = 1e-3  # of a unit, for shares that floats cannot hold exactly

# A run is expected to end at a time, or at one of these. To view the cluster as of one of them is to count every run
# that is expected to end by then as gone.
NOW = -1
STOPPING = 0
SOME_DAY = 1 << 61  # batch and training work without a time limit
NEVER = 1 << 62  # services

# Why an entry of the queue is blocked.
UNUSED, ACTIVE, NO_RESOURCES, AT_LIMIT, RESERVED, BEHIND_TOP_JOB, OWNER_AT_LIMIT, TOO_MANY_JOBS = range(8)

NODE = np.dtype(
    [
        ("gpus", "i8"),
        ("kind", "i8"),  # nodes of one capacity share a kind
        ("selectors", "i8"),  # a bit for each selector that matches it
        ("stamp", "i8"),  # changes whenever its free resources do
        ("first_run", "i8"),
        ("earliest", "i8"),  # when its first run is expected to end
        ("nominations", "i8"),
        ("backfill_pool", "i8"),  # the pool whose top job has a backfill reservation here
        ("backfill_start", "i8"),
    ]
)
RUN = np.dtype(
    [
        ("id", "i8"),
        ("node", "i4"),
        ("next", "i4"),
        ("previous", "i4"),
        ("pool", "i4"),
        ("gpus", "i8"),
        ("ends", "i8"),
        ("started", "i8"),
        ("priority", "i4"),
        ("evictable", "i2"),
        ("charged_as", "i2"),  # a bit for each row of its pool's usage in which it counts
        ("training_job", "i8"),  # its job's id if that is a training job, else 0
    ]
)
UNEVICTABLE, PREEMPTIBLE, REVOCABLE = range(3)


@by_reference
class Tables(NamedTuple):
    """Nodes and the runs on them. Amounts have one column for each resource."""

    nodes: Records
    capacity: Ints
    free: Ints
    nominated: Ints  # kept for jobs that wait only for runs to stop
    backfill: Ints  # kept by the node's backfill reservation
    devices: NDArray[np.int32]  # what is free of each GPU
    runs: Records  # linked into one list for each node
    holding: Ints  # what each run takes
    scratch: Ints


class NodeView(NamedTuple):
    """How the nodes look to one job: as of when, and which backfill reservations stand in its way."""

    as_of: int = NOW
    ends: int = NEVER  # reservations that begin at or after this do not
    ignored: int = NOBODY  # nor does this pool's, or with ALL_POOLS any


ALL_POOLS = -2

Array = TypeVar("Array", bound=NDArray[Any])


def grown(array: Array, rows: int) -> Array:
    """The array itself if it has this many rows, or else a copy with room to spare, padded with zeros."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return cast(Array, larger)


def widened(array: Array, width: int, value: float = 0) -> Array:
    """A copy whose last axis, which is by resource, has this length."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])]
    return cast(Array, np.pad(array, padding, constant_values=value))

"""A retry prefers the nodes on which it has not failed, and then the one that failed it longest ago."""

from collections.abc import Sequence
from itertools import islice, takewhile

import numpy as np

from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.score_kernels import FAILED_THERE
from paceline.processors.core.fit.search import Search
from paceline.processors.core.jobs.asks import waiting_instances
from paceline.projections.state import WHOLE_JOB, State


def avoiding_failures(state: State, cluster: Cluster, search: Search, instances: Sequence[int] = ()) -> Search:
    """The search for these instances, or the next that wait. It ends before the first that has failed elsewhere."""
    job, part = search.job, search.parts[0]
    if not (known := job.failed_on):
        return search
    failures = known.get(WHOLE_JOB, {})
    if not job.retries_whole:
        waiting = (known.get(instance, {}) for instance in instances or waiting_instances(state, job, part.group))
        failures = next(waiting, {})
        alike = takewhile(lambda other: list(other) == list(failures), islice(waiting, max(0, part.size - 1)))
        search = search._replace(most=1 + sum(1 for _ in alike))
    rounds = {cluster.index[node]: failure.seq for node, failure in failures.items() if node in cluster.index}
    if not rounds:
        return search
    penalty = np.zeros(len(cluster))
    penalty[list(rounds)] = FAILED_THERE * (1 + np.unique(list(rounds.values()), return_inverse=True)[1])
    return search._replace(bias=penalty if search.bias is None else search.bias + penalty, avoided=penalty > 0)

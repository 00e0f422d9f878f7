"""The rules by which a pool divides its GPUs among training jobs.

Each is a pure function, and the package owns no state.
"""

from paceline.events import specs
from paceline.processors.core.policies.afs import afs_l
from paceline.processors.core.policies.ffdl import ffdl
from paceline.processors.core.policies.fifo import elastic_fifo, fifo
from paceline.processors.core.policies.model import Policy, Terms, TrainingJob
from paceline.processors.core.policies.soonest import soonest
from paceline.processors.core.policies.srjf import elastic_srjf, srjf
from paceline.processors.core.policies.tiresias import elastic_tiresias, tiresias

__all__ = ["POLICIES", "Policy", "Terms", "TrainingJob"]

POLICIES: dict[specs.Policy, Policy] = {
    "fifo": Policy(fifo),
    "srjf": Policy(srjf, uses_estimates=True),
    "elastic-fifo": Policy(elastic_fifo, elastic=True, uses_estimates=True),
    "elastic-srjf": Policy(elastic_srjf, elastic=True, uses_estimates=True),
    "tiresias": Policy(tiresias, uses_queues=True),
    "elastic-tiresias": Policy(elastic_tiresias, elastic=True, uses_queues=True, uses_estimates=True),
    "ffdl": Policy(ffdl, elastic=True, uses_estimates=True),
    "afs-l": Policy(afs_l, elastic=True, uses_estimates=True),
    "soonest": Policy(soonest, elastic=True, uses_estimates=True),
}

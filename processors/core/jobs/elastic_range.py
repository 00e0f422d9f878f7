"""A training job's range, and the times at which it needs looking at."""

from math import ceil

from paceline.events.specs import DEVICE, HOUR
from paceline.processors.core.base.arrays import NEVER
from paceline.processors.core.policies import POLICIES, Policy
from paceline.projections.state import SUCCEEDED, Job, Run, State

HIGH_QUEUE_GPU_TIME = HOUR
WAIT_PER_RUN_TIME = 8  # a job returns to the high queue once it has waited this many times as long as it ran
WIND_DOWN_GRACES = 10  # how many times its `stop_grace` the other workers have to exit, after the first succeeded


def policy_of(state: State, job: Job) -> Policy:
    return POLICIES[state.pools[job.template.pool].spec.policy]


def members(job: Job) -> list[Run]:
    """Its runs that are not stopping, oldest first."""
    return [run for run in job.runs.values() if not run.stop]


def is_trainable(job: Job) -> bool:
    """Whether its pool's policy still sizes it. Once a worker has succeeded, the rest are only finishing."""
    return not (job.after or job.ending or job.end or SUCCEEDED in job.slots)


def size_range(state: State, job: Job) -> tuple[int, int]:
    """The sizes that it may run at under its pool's policy. A worker in backoff is not replaced."""
    training, asked = job.template.training, job.template.instances
    assert training
    least, most = (training.min_instances, training.max_instances) if policy_of(state, job).elastic else (asked, asked)
    return least, most - len(job.backoff_until) if is_trainable(job) else 0


def queue_change_time(state: State, job: Job) -> int:
    """When Tiresias moves the job to its other queue, if its size stays as it is."""
    status, gpus = job.training, job.resources[0].get("gpu", 0) / DEVICE
    if status is None or not (policy_of(state, job).uses_queues and is_trainable(job)):
        return NEVER
    if status.low_queue:
        return NEVER if status.size else status.counted + max(0, WAIT_PER_RUN_TIME * status.ran - status.waited)
    if status.size and gpus:
        return status.counted + max(0, ceil((HIGH_QUEUE_GPU_TIME - status.gpu_time) / (status.size * gpus)))
    return NEVER


def wind_down_time(job: Job) -> int:
    finishing = job.training is not None and SUCCEEDED in job.slots and not job.ending
    return job.training.resized + WIND_DOWN_GRACES * job.template.stop_grace if job.training and finishing else NEVER

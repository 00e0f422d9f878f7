"""How many live jobs each principal has, and what its manifests and volumes take of every server's memory."""

from collections import Counter
from collections.abc import Iterable

import msgspec

from paceline.events.decisions import Volume
from paceline.events.specs import Group, JobSpec
from paceline.projections.state import Job, State

BYTES_PER_ITEM = 64  # about what Python adds to each item of a list or mapping
BYTES_PER_SIZE = 16  # of a training job, whose speed is worked out for each size in its range
BYTES_PER_VOLUME = 1024


def _size(spec: JobSpec) -> int:
    written = msgspec.json.encode(spec)
    return len(written) + BYTES_PER_ITEM * written.count(b",")


_EMPTY = _size(JobSpec(name="", groups=(Group(),)))


def _stored_bytes(spec: JobSpec) -> int:
    """What a manifest takes beyond what every job does."""
    return max(0, _size(spec) - _EMPTY) + (BYTES_PER_SIZE * spec.training.max_instances if spec.training else 0)


class Holdings:
    def __init__(self, state: State) -> None:
        self.jobs: Counter[str] = Counter()
        self.stored: Counter[str] = Counter()
        self._of_job: dict[int, int] = {}
        self.count_volumes((volume for node in state.nodes.values() for volume in node.volumes), 1)

    def count_volumes(self, volumes: Iterable[Volume], sign: int) -> None:
        for volume in volumes:
            self.stored[volume.principal] += sign * BYTES_PER_VOLUME

    def add(self, job: Job) -> None:
        """With all its versions."""
        stored = self._of_job[job.id] = sum(map(_stored_bytes, job.specs.values()))
        self.jobs[job.principal] += 1
        self.stored[job.principal] += stored

    def remove(self, job: Job) -> None:
        self.jobs[job.principal] -= 1
        self.stored[job.principal] -= self._of_job.pop(job.id)

"""How many live jobs each principal has, and how much their manifests take. Every server holds them in memory."""

from collections import Counter

import msgspec

from paceline.events.specs import Group, JobSpec
from paceline.projections.state import Job

BYTES_PER_ITEM = 64  # about what Python adds to each item of a list or mapping


def _size(spec: JobSpec) -> int:
    written = msgspec.json.encode(spec)
    return len(written) + BYTES_PER_ITEM * written.count(b",")


_EMPTY = _size(JobSpec(name="", groups=(Group(),)))


def _stored_bytes(spec: JobSpec) -> int:
    """What a manifest takes beyond what every job does."""
    return max(0, _size(spec) - _EMPTY)


class Holdings:
    def __init__(self) -> None:
        self.jobs: Counter[str] = Counter()
        self.stored: Counter[str] = Counter()
        self._of_job: dict[int, int] = {}

    def add(self, job: Job) -> None:
        """With all its versions."""
        stored = self._of_job[job.id] = sum(map(_stored_bytes, job.specs.values()))
        self.jobs[job.principal] += 1
        self.stored[job.principal] += stored

    def remove(self, job: Job) -> None:
        self.jobs[job.principal] -= 1
        self.stored[job.principal] -= self._of_job.pop(job.id)
        if not self.jobs[job.principal]:
            del self.jobs[job.principal], self.stored[job.principal]

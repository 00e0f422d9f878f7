"""How many live jobs each principal has, and what its manifests and volumes take of every server's memory."""

from collections import defaultdict
from collections.abc import Iterable

from paceline.events.decisions import Volume
from paceline.projections.state import Job, State
from paceline.projections.state.templates import Version, weight

BYTES_PER_SIZE = 16  # of a training job, whose speed is worked out for each size in its range
BYTES_PER_VOLUME = 1024


def _stored_bytes(name: str, version: Job | Version) -> int:
    """What a manifest takes beyond what every job does."""
    template = version.template
    stored = weight(name, template, version.resources, version.details)
    return stored + BYTES_PER_SIZE * template.training.max_instances if template.training else stored


class Holdings:
    def __init__(self, state: State) -> None:
        self.jobs: defaultdict[str, int] = defaultdict(int)
        self.stored: defaultdict[str, int] = defaultdict(int)
        self.count_volumes((volume for node in state.nodes.values() for volume in node.volumes), 1)

    def count_volumes(self, volumes: Iterable[Volume], sign: int) -> None:
        for volume in volumes:
            self.stored[volume.principal] += sign * BYTES_PER_VOLUME

    def count(self, job: Job, sign: int) -> None:
        """With all its versions."""
        stored = _stored_bytes(job.name, job)
        for version in job.rare.other_versions.values():
            stored += _stored_bytes(job.name, version)
        self.jobs[job.principal] += sign
        self.stored[job.principal] += sign * stored

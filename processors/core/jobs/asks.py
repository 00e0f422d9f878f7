"""What a waiting job asks for next."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from msgspec import Struct

from paceline.events.specs import Affinity, JobSpec
from paceline.processors.core.base.arrays import GPU, NEVER, Ints
from paceline.processors.core.base.resources import Columns
from paceline.projections.state import ABSENT, BACKOFF, WAITING, Job, Run, State
from paceline.projections.state.names import parse_reference
from paceline.projections.state.ranges import Ranges


class Part(NamedTuple):
    """Like instances of one group."""

    group: int
    need: Ints
    size: int


class Ask(Struct, eq=False):
    """A whole gang, or the waiting instances of one group, any number of which may start."""

    job: Job
    parts: tuple[Part, ...]
    whole: bool

    @property
    def least(self) -> tuple[Part, ...]:
        """The least that can start."""
        return self.parts if self.whole else (self.parts[0]._replace(size=1),)

    @property
    def restarting(self) -> bool:
        """A gang whose last members are still stopping."""
        return self.job.template.gang and bool(self.job.runs)

    def ends(self, now: int) -> int:
        return latest_end(self.job, now)


def latest_end(job: Job, now: int) -> int:
    """Of a run that starts now."""
    limit = job.template.time_limit
    return NEVER if limit is None else now + limit


def total(parts: tuple[Part, ...]) -> Ints:
    amounts = parts[0].need * parts[0].size
    for part in parts[1:]:
        amounts += part.need * part.size
    return amounts


def by_group(spec: JobSpec, runs: list[Run]) -> dict[int, list[Run]]:
    if len(spec.groups) == 1 and runs:
        return {0: runs}
    groups = defaultdict(list)
    for run in runs:
        groups[spec.group_index(run.instance)].append(run)
    return groups


def is_constrained(spec: JobSpec) -> bool:
    """Whether where an instance may go depends on where others are."""
    return bool(spec.max_per or spec.within or spec.affinity or spec.anti_affinity)


_parse_reference = lru_cache(1 << 12)(parse_reference)


def meant(state: State, job: Job, rule: Affinity) -> list[Job]:
    """The live jobs that a job's affinity rule names. A bare name means its principal's own, if there are any."""
    pool, name, uid = _parse_reference(rule.job)
    named = [
        other
        for its_pool, other in sorted(state.by_name.get(name, {}).items())
        if pool in ("", its_pool) and uid in ("", other.uid)
    ]
    own = [other for other in named if other.principal == job.principal]
    return [other for other in own if other.template.pool == job.template.pool] or own or named


def waiting_parts(state: State, job: Job, columns: Columns) -> list[Part]:
    """The instances that would start if some node could take them; for a gang, largest members first."""
    spec, states = job.template, job.slots.values
    if job.rare.after or job.rare.ending or WAITING not in states or (spec.gang and BACKOFF in states):
        return []
    if len(states) == len(job.resources) == 1 and spec.parallelism is None and not job.rollout:  # all wait, as most do
        return [Part(0, columns.vector(job.resources[0]), job.slots.ends[0])]
    left = job.instances if spec.parallelism is None or spec.gang else spec.parallelism - len(job.runs)
    parts, slots = [], _unpinned_slots(state, job)
    for index, resources in enumerate(job.resources):
        first, last = job.span(index)
        size = min(left, last - first if spec.gang else slots.count(WAITING, first, last))
        if size > 0:
            parts.append(Part(index, columns.vector(resources), size))
            left -= size
    if spec.gang and len(parts) > 1:
        parts.sort(key=lambda part: (part.need[GPU], *part.need.tolist()), reverse=True)
    return parts


def waiting_instances(state: State, job: Job, group: int) -> Iterator[int]:
    """In the order in which they start. During an update, those that had room before it come first."""
    waiting = chain.from_iterable(_unpinned_slots(state, job).where(WAITING, *job.span(group)))
    if job.rollout and job.rollout.unplaced:
        return iter(sorted(waiting, key=job.rollout.unplaced.__contains__))
    return waiting


def first_waiting(state: State, job: Job, group: int, count: int) -> list[int]:
    if job.slots.values == [WAITING] and len(job.resources) == 1 and not job.rollout:
        return [*range(min(count, job.slots.ends[0]))]
    return list(islice(waiting_instances(state, job, group), count))


def starts_whole(job: Job) -> bool:
    return job.template.gang or (
        job.training is not None and not job.nomination and all(run.stop for run in job.runs.values())
    )


def pinned_nodes(state: State, job: Job) -> dict[int, str]:
    """The instances that can run on one node only."""
    if job.template.type != "stateful":
        return job.pinned
    volumes = state.volumes_of(job)
    return {instance: volume.node for instance, volume in volumes.items() if instance < len(job.slots)}


def _unpinned_slots(state: State, job: Job) -> Ranges:
    if job.template.type not in ("stateful", "daemon"):
        return job.slots
    return job.slots.copy().set(sorted(pinned_nodes(state, job)), ABSENT)

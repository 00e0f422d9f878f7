"""What a policy is given, and the steps that several policies share."""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from msgspec import Struct

from paceline.processors.core.base.arrays import Floats


class TrainingJob(Struct, frozen=True, kw_only=True, eq=False):
    """A job as a policy sees it. Sizes count instances, times are seconds, and curves run from size 0 to `most`."""

    id: int  # in order of submission
    priority: int = 0
    least: int
    most: int
    asked: int
    cost: int = 1  # units for each instance; at least 1
    size: int = 0
    floor: int = 0  # `least` for a running job that is not preemptible, else 0
    remaining: float  # on one instance
    speedup: Floats
    first_start: int | None = None
    low_queue: bool = False
    split_speedup: Floats | None = None  # set while it is split over more nodes than it needs
    pause_left: float = 0.0  # of its latest resize

    def gain(self, size: int) -> float:
        """What one more instance adds to its speedup. Past its range that is nothing."""
        return float(self.speedup[size + 1] - self.speedup[size]) if size < self.most else 0.0


class Terms(Struct, frozen=True, kw_only=True):
    resize_cost: float = 0.0


class Deal:
    """Units being dealt to jobs of one priority. Each starts at its floor, which is already paid for."""

    def __init__(self, jobs: Sequence[TrainingJob], spare: int) -> None:
        self.jobs, self.spare = jobs, spare
        self.sizes = {job.id: job.floor for job in jobs}

    def resize(self, job: TrainingJob, size: int) -> bool:
        """Does nothing if that size does not fit."""
        extra = (size - self.sizes[job.id]) * job.cost
        if extra > self.spare:
            return False
        self.sizes[job.id], self.spare = size, self.spare - extra
        return True

    def give_asked(self, order: Iterable[TrainingJob]) -> list[TrainingJob]:
        return [job for job in order if self.resize(job, job.asked)]

    def give_minimums(self, order: Iterable[TrainingJob]) -> list[TrainingJob]:
        return [job for job in order if self.resize(job, job.least)]

    def grow(self, job: TrainingJob) -> bool:
        """Gives one more instance, if that fits and gains something."""
        size = self.sizes[job.id]
        return job.gain(size) > 0 and self.resize(job, size + 1)

    def round_robin(self, order: list[TrainingJob]) -> None:
        while order:
            order = [job for job in order if self.grow(job)]

    def largest_size(self, job: TrainingJob) -> int:
        """The size that the job could have with all that is spare."""
        return min(job.most, self.sizes[job.id] + self.spare // job.cost)


class Policy(Struct, frozen=True):
    """A rule for jobs of one priority, which it is given in order of submission."""

    rule: Callable[[Deal, Terms], None]
    elastic: bool = False  # it may choose any size in a job's range, and not only `asked` or nothing
    uses_queues: bool = False  # it reads `low_queue`, so that is kept up to date
    uses_estimates: bool = False  # it reads `remaining` or `speedup`, so it runs again when reports change those

    def divide(self, jobs: Sequence[TrainingJob], units: int, terms: Terms) -> list[int]:
        """The size of each job. Floors come first, even past `units`; then each priority has what the higher left."""
        spare = max(0, units - sum(job.floor * job.cost for job in jobs))
        sizes: dict[int, int] = {}
        for _, equals in groupby(sorted(jobs, key=lambda job: (-job.priority, job.id)), lambda job: job.priority):
            deal = Deal(list(equals), spare)
            if spare:
                self.rule(deal, terms)
            sizes |= deal.sizes
            spare = deal.spare
        return [sizes[job.id] for job in jobs]


def shortest_first(jobs: Iterable[TrainingJob]) -> list[TrainingJob]:
    """By remaining work, then by submission."""
    return sorted(jobs, key=lambda job: (job.remaining, job.id))

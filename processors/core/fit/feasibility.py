"""How much of a job would fit if the cluster were empty. What would not is no demand, and delays no other job."""

from collections.abc import Hashable

from msgspec.structs import replace

from paceline.processors.core.fit.search import EMPTY_CLUSTER, Fit, Search
from paceline.processors.core.jobs.asks import Part
from paceline.projections.state import Job


class Feasibility:
    """Answers are shared by like jobs, and stand until the nodes change."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._known: dict[Hashable, tuple[int, Search]] = {}

    def __len__(self) -> int:
        return len(self._known)

    def measure(self, job: Job, parts: tuple[Part, ...], whole: bool) -> tuple[int, Hashable]:
        """How many of these instances fit, and the key under which that is known."""
        spec = job.template
        if spec.affinity:
            return self._fit.count(Search(job, parts, whole, EMPTY_CLUSTER)), None
        shapes = tuple((*job.resources[part.group].items(), part.size) for part in parts)
        key = shapes, whole, self._fit.selectors.of(job), spec.within, *spec.max_per.items()
        if key not in self._known:
            # The job may be updated later, so the search keeps this version of it.
            search = Search(replace(job), parts, whole, EMPTY_CLUSTER)
            self._known[key] = self._fit.count(search), search
        return self._known[key][0], key

    def keep_only(self, keys: set[Hashable]) -> None:
        self._known = {key: known for key, known in self._known.items() if key in keys}

    def measure_again(self) -> set[Hashable]:
        """The keys whose answer has changed, and the key of the answers that are never kept."""
        changed: set[Hashable] = {None}
        for key, (count, search) in self._known.items():
            self._known[key] = self._fit.count(search), search
            if self._known[key][0] != count:
                changed.add(key)
        return changed

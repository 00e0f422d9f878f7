"""What simulated runs really use, measured for each node whenever that changes."""

from collections import defaultdict

from paceline.events.inputs import UsageMeasured
from paceline.events.specs import Resources
from paceline.projections.state import Job, Run, State
from paceline.simulator.truth import Truth


class RealUsage:
    def __init__(self, state: State) -> None:
        self._state = state
        self._stated: dict[str, Resources] = {}  # by job name, from `usage` steps
        self._truths: dict[int, Resources] = {}  # by run, for those that are counted
        self._nodes: dict[int, str] = {}
        self._counted: defaultdict[str, dict[int, Run]] = defaultdict(dict)
        self.stale: set[str] = set()

    def start(self, run: Run, truth: Truth) -> None:
        job = self._state.jobs[run.job]
        if not job.template_at(run.version).revocable:
            self._truths[run.id] = job.resources_of(run) | (truth.usage or {})
            self._counted[run.node][run.id], self._nodes[run.id] = run, run.node
            self.stale.add(run.node)

    def end(self, runs: list[int]) -> None:
        for run in runs:
            if (node := self._nodes.pop(run, None)) is not None:
                del self._counted[node][run], self._truths[run]
                self.stale.add(node)

    def restate(self, name: str, usage: Resources) -> None:
        self._stated[name] = self._stated.get(name, {}) | usage
        for job in self._state.by_name.get(name, {}).values():
            self.stale.update(run.node for run in job.runs.values())

    def measure(self, down: set[str]) -> list[UsageMeasured]:
        nodes, self.stale = sorted(self.stale - down), set()
        if not nodes:
            return []
        jobs = self._state.jobs
        usages = [[self._used_by(jobs[run.job], run) for run in self._counted[node].values()] for node in nodes]
        cpu, memory, gpu = (
            [sum(usage.get(resource, 0) for usage in on_node) for on_node in usages]
            for resource in ("cpu", "memory", "gpu")
        )
        return [UsageMeasured(seq=self._state.cell.seq, nodes=nodes, cpu=cpu, memory=memory, gpu=gpu)]

    def _used_by(self, job: Job, run: Run) -> Resources:
        stated = self._stated.get(job.name)
        return self._truths[run.id] | stated if stated else self._truths[run.id]

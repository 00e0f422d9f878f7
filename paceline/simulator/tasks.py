"""The simulated sink: it runs tasks by the scenario's hidden truth, and reports how they end."""

from collections import Counter, defaultdict
from heapq import heappop, heappush

from paceline.events import decisions as d
from paceline.events.inputs import InputEvent, RunsExited
from paceline.events.specs import JobSpec
from paceline.projections.state import State
from paceline.simulator.scenario import Submit, Truth

STOPPED_BY_SIGTERM = 143


class Tasks:
    def __init__(self, state: State) -> None:
        self._state = state
        self._truths: dict[int, tuple[Truth, ...]] = {}  # by the id of the spec, which the scenario keeps alive
        self._specs: dict[tuple[int, int], JobSpec] = {}
        self._endings: list[tuple[int, int, list[int], Truth]] = []  # a heap, by time and then first run
        self._stopping: list[int] = []
        self._failures: Counter[tuple[int, int]] = Counter()

    def learn(self, submit: Submit) -> None:
        self._truths[id(submit.request.spec)] = submit.truths

    def obey(self, now: int, event: d.Decision) -> None:
        match event:
            case d.RunsPlaced():
                self._start(now, event)
            case d.RunsStopping():
                self._stopping += event.runs
            case d.JobAccepted() | d.JobUpdated():
                self._specs[event.job, getattr(event, "version", 1)] = event.spec

    def next_report(self, now: int) -> int | None:
        if self._stopping:
            return now
        endings, live = self._endings, self._state.runs
        while endings and not any(run in live for run in endings[0][2]):
            heappop(endings)
        return endings[0][0] if endings else None

    def reports(self, now: int) -> list[InputEvent]:
        reports: list[InputEvent] = []
        if self._stopping:
            reports.append(_exited(self._stopping, "stopped", [STOPPED_BY_SIGTERM] * len(self._stopping)))
            self._stopping = []
        while self._endings and self._endings[0][0] <= now:
            _, _, runs, truth = heappop(self._endings)
            runs = [run for run in runs if run in self._state.runs and not self._state.runs[run].stop]
            codes = [self._exit_code(run, truth) for run in runs] if truth.fail_attempts else [0] * len(runs)
            reports.append(_exited(runs, "exited", codes))
        return reports

    def _start(self, now: int, event: d.RunsPlaced) -> None:
        spec = self._specs[event.job, event.version]
        by_group: dict[int, list[int]] = defaultdict(list)
        if len(spec.groups) == 1:
            by_group[0] = list(range(event.first_run, event.first_run + len(event.instances)))
        else:
            for run, instance in enumerate(event.instances, event.first_run):
                by_group[spec.group_index(instance)].append(run)
        for group, runs in by_group.items():
            truth = self._truths[id(spec)][group]
            if truth.duration is not None:
                heappush(self._endings, (now + truth.duration, runs[0], runs, truth))

    def _exit_code(self, number: int, truth: Truth) -> int:
        run = self._state.runs[number]
        self._failures[run.job, run.instance] += 1
        return int(self._failures[run.job, run.instance] <= truth.fail_attempts)


def _exited(runs: list[int], cause: str, codes: list[int]) -> RunsExited:
    return RunsExited(runs=runs, causes=[cause] * len(runs), exit_codes=codes, messages=[""] * len(runs))

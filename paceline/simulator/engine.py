"""Runs the production core on a virtual clock."""

import gc
from collections import deque
from collections.abc import Callable, Sequence

from paceline.events import decisions as d
from paceline.events.inputs import Configure, Input, InputEvent, NodesSilent, NodesUp, SetPool, Wake
from paceline.events.specs import HOUR
from paceline.processors.core.engine import Core
from paceline.projections.recall import Recall
from paceline.projections.state import State
from paceline.simulator.recorder import Recorder
from paceline.simulator.report import Report
from paceline.simulator.scenario import Action, FailNode, RecoverNode, Scenario, Submit
from paceline.simulator.tasks import Tasks

PRINCIPAL = "simulator"
# Holds lapse and return for ever behind an endless task. Once a whole turn of that has let nothing start, it is over.
STILL_FOR = 3 * HOUR
ROUNDS_BETWEEN_PROGRESS = 64

Observer = Callable[[State, Sequence[Input], list[d.Decision]], None]


class Simulation:
    """`observe` is shown the state, the inputs and the decisions after each round."""

    def __init__(self, scenario: Scenario, observe: Observer | None = None) -> None:
        self._scenario, self._observe = scenario, observe
        self.core = Core(State())
        self._recall = Recall()
        self._tasks = Tasks(self.core.state)
        self._recorder = Recorder(scenario)
        self._steps = deque(scenario.timeline)
        self._nodes = {node.name: node for node in scenario.nodes}
        self._last_activity = 0

    def run(self, on_progress: Callable[[int, int], None] | None = None) -> Report:
        scenario, state = self._scenario, self.core.state
        setup = [Configure(change=scenario.settings), *(SetPool(spec=pool) for pool in scenario.pools)]
        events: list[InputEvent] = [NodesUp(nodes=list(scenario.nodes)), *setup]
        now: int | None = 0
        while now is not None and (scenario.until is None or now <= scenario.until):
            events += self._tasks.reports(now)
            while self._steps and self._steps[0].at <= now:
                events.append(self._act(self._steps.popleft().action))
            self._round(now, events or [Wake()])
            if on_progress and state.cell.seq % ROUNDS_BETWEEN_PROGRESS == 0:
                steps = len(scenario.timeline)
                on_progress(steps - len(self._steps) + state.cell.next_job - 1 - len(state.jobs), 2 * steps)
            now, events = self._next_time(now), []
        return self._recorder.report(state)

    def _act(self, action: Action) -> InputEvent:
        match action:
            case Submit():
                self._tasks.learn(action)
                return action.request
            case FailNode():
                return NodesSilent(nodes=[action.node])
            case RecoverNode():
                return NodesUp(nodes=[self._nodes[action.node]])
            case NodesUp():
                self._nodes.update((node.name, node) for node in action.nodes)
        return action

    def _round(self, now: int, events: list[InputEvent]) -> None:
        state, inputs = self.core.state, [Input(event, PRINCIPAL) for event in events]
        decisions = self.core.decide(state.cell.seq + 1, now, inputs, self._recall)
        for decision in decisions:
            self._recorder.record(now, decision)
            self._tasks.obey(now, decision)
        for job in state.take_changes().ended:
            self._recorder.record_job(job)
        if events != [Wake()] or any(isinstance(decision, d.RunsPlaced) for decision in decisions):
            self._last_activity = now
        if self._observe:
            self._observe(state, inputs, decisions)

    def _next_time(self, now: int) -> int | None:
        coming = self._steps[0].at if self._steps else None, self._tasks.next_report(now), self.core.next_deadline()
        times, wake = [time for time in coming if time is not None], self.core.next_wake()
        still_until = self._last_activity + self.core.state.cell.settings.hold_after + STILL_FOR
        if wake is not None and (times or wake <= still_until):
            times.append(wake)
        return max(now, min(times)) if times else None


def simulate(scenario: Scenario, on_progress: Callable[[int, int], None] | None = None) -> Report:
    # What the scenario holds lives to the end, so the collector need not keep walking it.
    gc.freeze()
    try:
        return Simulation(scenario).run(on_progress)
    finally:
        gc.unfreeze()

"""A round: take in the inputs, meet deadlines, reconcile, entitle, place, preempt, then say why the rest wait."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from paceline.events import inputs as i
from paceline.events.decisions import Decision
from paceline.events.specs import HOUR
from paceline.processors.core import nodes, reports
from paceline.processors.core.admit import admit
from paceline.processors.core.bursts import place_burst
from paceline.processors.core.entitle import Entitler
from paceline.processors.core.homes import place_at_home
from paceline.processors.core.incidents import INCIDENT_HANDLERS
from paceline.processors.core.lifecycle import expire, meet_deadlines
from paceline.processors.core.overcommit import overcommit
from paceline.processors.core.place import Placer
from paceline.processors.core.preempt import BETWEEN_SWEEPS, Preemptor
from paceline.processors.core.promises import redeem_promises
from paceline.processors.core.rehearsal import rehearsal
from paceline.processors.core.rollout import reconcile
from paceline.processors.core.schedules import schedule_due
from paceline.processors.core.tables import NEVER
from paceline.processors.core.training import pacing
from paceline.processors.core.training.trainer import Trainer
from paceline.processors.core.waiting import tell_reasons
from paceline.processors.core.world import World
from paceline.projections.evolve import begin_round
from paceline.projections.state import State
from paceline.projections.state.recall import Recall

MOST_PASSES = 16
REPORT_HANDLERS: dict[type, Callable[[World, Any], None]] = {
    i.NodesUp: nodes.nodes_up,
    i.NodesSilent: nodes.nodes_silent,
    i.NodeInventory: reports.node_inventory,
    i.RunsChecked: reports.runs_checked,
    i.UsageMeasured: reports.usage_measured,
    i.ProgressReported: pacing.progress_reported,
    i.ScheduleDue: schedule_due,
    **INCIDENT_HANDLERS,
}


class Core:
    """All scheduling policy. The same state and inputs always give the same decisions.

    It evolves `state` as it decides, so if `decide` raises, both the state and the core are spoiled.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._world = World(state)
        self._entitler = Entitler(self._world)
        self._placer = Placer(self._world)
        self._trainer = Trainer(self._world)
        self._preemptor = Preemptor(self._world)

    def decide(self, seq: int, now: int, inputs: Sequence[i.Input], recall: Recall) -> list[Decision]:
        world = self._world
        begin_round(self.state, seq, now)
        world.decisions, world.recall = [], recall
        self._take_in(inputs)
        paused = self.state.cell.settings.paused
        if not paused:
            place_burst(world)
        world.sync()
        due = [self.state.jobs[job] for job in world.timers.take_due(now)]
        for job in due:
            if not job.end:
                meet_deadlines(world, job)
        pacing.change_queues(world, due)
        nodes.tend_nodes(world)
        self._schedule()
        if sum(expire(world, job) for job in due):
            self._schedule()
        pacing.record_paces(world)
        tell_reasons(world)
        return world.decisions

    def next_wake(self) -> int | None:
        """When to call `decide` again if no input comes first."""
        review = int(self._world.ledger.pools["review_at"].min())
        wake = min(self.next_deadline() or NEVER, review)
        return None if wake == NEVER else max(wake, self.state.cell.time)

    def next_deadline(self) -> int | None:
        """The next wake that is not for a hold. Holds lapse and return for as long as their jobs wait."""
        wake = min(self._world.timers.earliest(), self._world.node_timers.earliest(), self._preemptor.wake)
        return None if wake == NEVER else max(wake, 1)

    def _take_in(self, inputs: Sequence[i.Input]) -> None:
        world = self._world
        for are_exits, batch in groupby(inputs, lambda each: isinstance(each.event, i.RunsExited)):
            if are_exits:
                reports.runs_exited(world, [each.event for each in batch if isinstance(each.event, i.RunsExited)])
                continue
            for each in batch:
                if isinstance(each.event, i.Request):
                    admit(world, each.event, each.principal, each.role)
                elif type(each.event) in REPORT_HANDLERS:
                    REPORT_HANDLERS[type(each.event)](world, each.event)

    def _schedule(self) -> None:
        """Claims that succeed change who may have what, so the stages run again after them."""
        world = self._world
        if self.state.cell.settings.paused:
            self._entitle()
            world.ledger.pools["review_at"], self._preemptor.wake = NEVER, NEVER
            return
        for _ in range(MOST_PASSES):
            self._entitle()
            if world.promised and world.loosened:
                redeem_promises(world)
            reconcile(world)
            if world.agenda.homebound or world.blocked_homes:
                self._entitle()
                place_at_home(world)
            freed = bool(world.loosened or world.fleet.opened)
            self._entitle()
            self._trainer.divide(leftovers=False)
            self._entitle()
            self._placer.place()
            self._entitle()
            if self._trainer.divide(leftovers=True):
                self._entitle()
                self._placer.place()
            overcommit(world, freed)
            self._entitle()
            if not self._preemptor.preempt():
                return
            world.loosened = True
        self._preemptor.wake = world.now + BETWEEN_SWEEPS

    def _entitle(self) -> None:
        """It costs nothing unless something has changed, so it comes before every stage."""
        self._world.sync()
        self._entitler.entitle()


def warm_up() -> None:
    """Compile or load the kernels, by scheduling a little, so that no real round has to wait for that."""
    core = Core(State())
    for seq, events in enumerate(rehearsal()):
        core.decide(seq, seq * HOUR, [i.Input(event) for event in events], Recall())

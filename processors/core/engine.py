"""A round: admit, entitle, place, preempt, then say why the rest wait."""

from collections.abc import Sequence
from itertools import groupby

from paceline.events import inputs as i
from paceline.events.decisions import Decision
from paceline.events.specs import Group, JobSpec, NodeSpec
from paceline.processors.core import reports
from paceline.processors.core.admit import admit
from paceline.processors.core.entitle import Entitler
from paceline.processors.core.lifecycle import expire, meet_deadlines
from paceline.processors.core.place import Placer
from paceline.processors.core.preempt import preempt
from paceline.processors.core.promises import redeem_promises
from paceline.processors.core.tables import NEVER
from paceline.processors.core.waiting import tell_reasons
from paceline.processors.core.world import World
from paceline.projections.evolve import begin_round
from paceline.projections.recall import Recall
from paceline.projections.state import State


class Core:
    """All scheduling policy. The same state and inputs always give the same decisions.

    It evolves `state` as it decides, so if `decide` raises, both the state and the core are spoiled.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._world = World(state)
        self._entitler = Entitler(self._world)
        self._placer = Placer(self._world)
        self._claims_due = NEVER

    def decide(self, seq: int, now: int, inputs: Sequence[i.Input], recall: Recall) -> list[Decision]:
        world = self._world
        begin_round(self.state, seq, now)
        world.decisions, world.recall = [], recall
        self._take_in(inputs)
        world.sync()
        due = [self.state.jobs[job] for job in world.timers.take_due(now)]
        for job in due:
            meet_deadlines(world, job)
        self._schedule()
        if due:
            for job in due:
                expire(world, job)
            self._schedule()
        tell_reasons(world)
        return world.decisions

    def next_wake(self) -> int | None:
        """When to call `decide` again if no input comes first."""
        review = int(self._world.ledger.pools["review_at"].min())
        wake = min(self.next_deadline() or NEVER, review)
        return None if wake == NEVER else max(wake, self.state.cell.time)

    def next_deadline(self) -> int | None:
        """The next wake that is not for a hold. Holds lapse and return for as long as their jobs wait."""
        wake = min(self._world.timers.earliest(), self._claims_due)
        return None if wake == NEVER else max(wake, 1)

    def _take_in(self, inputs: Sequence[i.Input]) -> None:
        world = self._world
        for are_exits, batch in groupby(inputs, lambda each: isinstance(each.event, i.RunsExited)):
            if are_exits:
                reports.runs_exited(world, [each.event for each in batch if isinstance(each.event, i.RunsExited)])
                continue
            for each in batch:
                match event := each.event:
                    case i.Request():
                        admit(world, event, each.principal)
                    case i.NodesUp():
                        reports.nodes_up(world, event)
                    case i.NodesSilent():
                        reports.nodes_silent(world, event)
                    case i.NodeInventory():
                        reports.node_inventory(world, event)

    def _schedule(self) -> None:
        world, claimed = self._world, True
        while claimed:
            world.sync()
            self._entitler.entitle()
            if world.promised and world.loosened:
                redeem_promises(world)
            self._placer.place()
            self._entitler.entitle()
            claimed, self._claims_due = preempt(world)
            world.loosened |= claimed


def warm_up() -> None:
    """Compile or load the kernels, by scheduling a little, so that no real round has to wait for that."""
    core = Core(State())
    node = NodeSpec(name="node", resources={"cpu": 2})
    requests: list[i.InputEvent] = [i.NodesUp(nodes=[node])]
    for priority in range(3):
        spec = JobSpec(name=f"job-{priority}", priority=priority, groups=(Group(resources={"cpu": 1}), Group(name="b")))
        requests.append(i.SubmitJob(spec=spec))
    for seq, request in enumerate([*requests, i.Wake(), i.NodesSilent(nodes=[node.name])]):
        core.decide(seq, seq * 10**9, [i.Input(request)], Recall())

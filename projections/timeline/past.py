"""The state as it was, from a keyframe and the rounds after it."""

from collections.abc import Iterator
from contextlib import aclosing

from paceline.events.bus.base import Bus
from paceline.events.decisions import Decision
from paceline.events.journal import Position, Round
from paceline.events.journal.reader import read_rounds
from paceline.projections.evolve import begin_round, evolve
from paceline.projections.state import State
from paceline.projections.timeline.moment import Moment


def folding(state: State, whole: Round) -> Iterator[Decision]:
    """Fold a round, giving each decision just before it takes effect."""
    begin_round(state, whole.seq, whole.time)
    for decision in whole.decisions:
        yield decision
        evolve(state, decision)


def fold_round(state: State, whole: Round) -> None:
    """For a state that no store keeps, so its changes are dropped."""
    begin_round(state, whole.seq, whole.time)
    for decision in whole.decisions:
        evolve(state, decision)
    state.take_changes()


async def fold_until(bus: Bus, state: State, position: Position, moment: Moment, last: int) -> Position:
    """Bring a state that is at `position` up to the moment, but not past the entry `last`. Gives its new position."""
    async with aclosing(read_rounds(bus, position)) as rounds:
        async for whole in rounds:
            if whole.seq > last or moment.precedes(whole.seq, whole.time):
                break
            fold_round(state, whole)
            position = whole.position
    return position

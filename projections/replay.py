"""Rebuilding the state from the journal alone."""

from contextlib import aclosing

from msgspec import Struct

from paceline.events.bus.base import Bus
from paceline.events.journal import Position, Round
from paceline.events.journal_reader import Progress, read_rounds
from paceline.projections.evolve import begin_round, evolve
from paceline.projections.state import State
from paceline.projections.views import JobView, job_view


class Replayed(Struct):
    """`ended` holds the jobs that have left the state, in the order in which they ended."""

    state: State
    position: Position
    ended: list[JobView]


def fold(state: State, whole: Round) -> None:
    begin_round(state, whole.seq, whole.time)
    for decision in whole.decisions:
        evolve(state, decision)


async def replay(
    bus: Bus, until_seq: int | None = None, until_time: int | None = None, progress: Progress | None = None
) -> Replayed:
    """Fold every round, or those up to and including a sequence number or a time in microseconds."""
    replayed = Replayed(State(), Position(), [])
    async with aclosing(read_rounds(bus, progress=progress)) as journal:
        async for whole in journal:
            if (until_seq is not None and whole.seq > until_seq) or (
                until_time is not None and whole.time > until_time
            ):
                break
            fold(replayed.state, whole)
            replayed.position = whole.position
            replayed.ended += map(job_view, replayed.state.take_changes().ended)
    return replayed

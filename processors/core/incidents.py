"""What the core makes of the leader's news about the cell itself."""

from collections.abc import Callable
from typing import Any

from paceline.events.incidents import ClockFollowed, ClockStepped, InputsMissed
from paceline.processors.core.world import World


def _follow_clock(world: World, event: ClockFollowed) -> None:
    """It comes only in an epoch's first round, when the world's indexes are all that holds times outside the state."""
    world.emit(event)
    world._build()


INCIDENT_HANDLERS: dict[type, Callable[[World, Any], None]] = {
    InputsMissed: World.emit,
    ClockStepped: World.emit,
    ClockFollowed: _follow_clock,
}

"""The calls that a scheduler makes for metrics and health checks."""

from collections.abc import Sequence
from typing import Literal

from paceline.events.decisions import Decision
from paceline.projections.state import State

Role = Literal["out", "standby", "leader"]


class MetricsHooks:
    """The default hooks do nothing."""

    def role_changed(self, role: Role) -> None:
        """`out` is while it starts, or recovers from a failure."""

    def decided(self, state: State, inputs: int, decisions: Sequence[Decision], seconds: float) -> None:
        """A round is decided but not yet committed. `state.changes` still holds what it changed."""

    def crashed(self) -> None:
        """A round raised an error."""

"""What befalls the cell itself, rather than a job or a node. The leader notices it, and the journal records it."""

from msgspec import Struct


class InputsMissed(Struct, frozen=True, kw_only=True):
    """Records left an input topic before any leader had read them."""

    topic: str


class CellRestored(Struct, frozen=True, kw_only=True):
    """The journal carries on from a copy, so what came after that copy is unknown to it."""

    fence_base: int


IncidentInput = InputsMissed
IncidentDecision = CellRestored

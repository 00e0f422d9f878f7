"""Paceline, an event-sourced cluster scheduler. The names in `__all__` are its whole public surface."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from paceline.client import (
        ApiError,
        Cells,
        CellsError,
        Client,
        JobView,
        NodeView,
        Output,
        PacelineError,
        PoolView,
        RejectedError,
        RunView,
        Verdict,
    )

__all__ = [
    "ApiError",
    "Cells",
    "CellsError",
    "Client",
    "JobView",
    "NodeView",
    "Output",
    "PacelineError",
    "PoolView",
    "RejectedError",
    "RunView",
    "Verdict",
]


def __getattr__(name: str) -> object:
    """Every module of the package runs this file first, so the client loads only once it is asked for."""
    if name not in __all__:
        raise AttributeError(f"module 'paceline' has no attribute {name!r}")
    import paceline.client

    return getattr(paceline.client, name)

"""What a row of the benchmark gives back."""

from collections.abc import Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    """`met` is None where the target depends on a peer that could not run."""

    work: str
    paceline: str
    peer: str
    target: str
    met: bool | None
    notes: Sequence[str] = ()


class MeasurementError(Exception):
    """The work was not done rightly, so its time means nothing."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise MeasurementError(otherwise)


def cpu_per(before: dict[str, float], after: dict[str, float], count: int) -> str:
    """Each process's cpu time between two readings, divided by a count."""
    return ", ".join(f"{name} {(after[name] - before[name]) / count * 1e6:,.0f}" for name in after) + " µs"

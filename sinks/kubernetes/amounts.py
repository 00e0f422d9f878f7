"""Kubernetes quantities as Paceline's amounts, and back."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from paceline.events.limits import MAX_AMOUNT
from paceline.events.specs import Resources
from paceline.events.units import BYTE_RESOURCES, MEBIBYTE, SCALES

PODS = "pods"
_OURS = {"nvidia.com/gpu": "gpu", "ephemeral-storage": "disk"}
_THEIRS = {ours: theirs for theirs, ours in _OURS.items()}
_UNITS = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate(("n", "u", "m", "", *"kMGTPE"), -3)},
    **{f"{unit}i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_QUANTITY = re.compile(r"([-+]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40})(?:[eE][-+]?\d{1,3})?)([numkMGTPE]|[KMGTPE]i)?")


@lru_cache(maxsize=4096)
def _quantity(written: str) -> Fraction:
    """The API server has checked its form, so one that does not match has too many digits."""
    found = _QUANTITY.fullmatch(written)
    return Fraction(found[1]) * _UNITS[found[2] or ""] if found else Fraction(MAX_AMOUNT)


def _amounts(quantities: Mapping[str, str], whole: Callable[[Fraction], int]) -> Resources:
    named = ((_OURS.get(name, name), _quantity(written)) for name, written in quantities.items())
    return {name: min(whole(exact * SCALES.get(name, 1)), MAX_AMOUNT) for name, exact in named if exact > 0}


def asked(quantities: Mapping[str, str]) -> Resources:
    """Rounded up. A manifest takes no size under 1Mi."""
    amounts = _amounts(quantities, math.ceil)
    return amounts | {name: max(amounts[name], MEBIBYTE) for name in BYTE_RESOURCES if name in amounts}


def offered(quantities: Mapping[str, str]) -> Resources:
    return _amounts(quantities, math.floor)


def as_quantities(resources: Resources) -> dict[str, str]:
    return {
        _THEIRS.get(name, name): f"{amount}m" if name == "cpu" else str(amount // SCALES.get(name, 1))
        for name, amount in resources.items()
    }


def total(many: Iterable[Resources]) -> Resources:
    amounts: Resources = {}
    for each in many:
        for name, amount in each.items():
            amounts[name] = amounts.get(name, 0) + amount
    return amounts


def largest(one: Resources, other: Resources) -> Resources:
    return one | {name: amount for name, amount in other.items() if amount >= one.get(name, 0)}


def beyond(amounts: Resources, bound: Resources) -> Resources:
    """By how much each amount passes the bound, where it does."""
    return {name: amount - bound.get(name, 0) for name, amount in amounts.items() if amount > bound.get(name, 0)}

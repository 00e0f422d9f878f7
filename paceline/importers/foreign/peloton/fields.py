"""Protobuf's enums, and Peloton's amounts and labels."""

from fractions import Fraction
from math import ceil

from paceline.events.fields import Reader, expected, text
from paceline.events.specs import CORE, DEVICE
from paceline.events.units import MEBIBYTE
from paceline.importers.foreign import values
from paceline.importers.foreign.keys import Key, folded

_SCALES = {"cpu": CORE, "gpu": DEVICE, "memory": MEBIBYTE, "disk": MEBIBYTE}  # Mesos's MB is 2**20 bytes


def enum(*names: str) -> Reader[str]:
    """By its number, or by a name such as LABEL_CONSTRAINT or CONSTRAINT_TYPE_LABEL. "" is the unknown value."""
    listed = ", ".join(f"{number} ({name.upper()})" for number, name in enumerate(names) if name)

    def read(value: object) -> str:
        written = folded(text(value)).removesuffix(".0")
        by_number = {str(number): name for number, name in enumerate(names)}
        if written in by_number:
            return by_number[written]
        if "unknown" in written or "invalid" in written:
            return names[0]
        for name in sorted(filter(None, names), key=len, reverse=True):
            if written.removesuffix("constraint").endswith(folded(name)):
                return name
        raise expected(f"one of {listed}", value)

    return read


def amount(key: Key, resource: str) -> int:
    """In stored units. What is finer than Paceline's step is rounded up."""
    exact = key.read(values.exact, Fraction()) * _SCALES.get(resource, 1)
    step = MEBIBYTE if resource in ("memory", "disk") and exact < MEBIBYTE else 1
    stored = ceil(exact / step) * step
    if stored - exact > Fraction(1, 1000) and (step > 1 or resource not in ("memory", "disk")):
        key.note("is finer than the least step, and is rounded up.")
    return stored


def named_values(items: list[Key], name: str) -> list[tuple[str, Key]]:
    """A list of pairs, such as labels or variables."""
    return [(item[name].require(values.word), item["value"]) for item in items]

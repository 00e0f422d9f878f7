"""The ways in which YARN writes resources."""

import re
from fractions import Fraction
from typing import Literal, NamedTuple

from paceline.events.fields import expected
from paceline.events.limits import MAX_RESOURCE_KINDS
from paceline.events.manifests.values import resource_name
from paceline.events.specs import CORE, DEVICE
from paceline.events.units import MEBIBYTE
from paceline.importers.foreign.values import DECIMAL, exact, word

EVERY = "*"  # in place of a resource's name


class Amount(NamedTuple):
    """An absolute amount is in stored units."""

    mode: Literal["absolute", "percent", "weight"]
    number: Fraction


Amounts = dict[str, Amount]

_NAMES = {"memory-mb": "memory", "mb": "memory", "vcores": "cpu", "vcore": "cpu", "yarn.io/gpu": "gpu"}
_SCALES = {"memory": MEBIBYTE, "cpu": CORE, "gpu": DEVICE}
_UNITS = {
    **{prefix: 1000**power for power, prefix in enumerate("kmgtp", 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("kmgtp", 1)},
}
_SINGLE = re.compile(rf"({DECIMAL})\s*+(%|w|f|)", re.IGNORECASE)
_NAMED = re.compile(rf"([A-Za-z][\w./-]*+)\s*+=\s*+({DECIMAL})\s*+(%|w|[kmgtp]i?|)", re.IGNORECASE)
_SUFFIXED = re.compile(rf"[\s,]*+({DECIMAL})\s*+(%?)\s*+(mb|vcores?|memory|cpu)[\s,]*+", re.IGNORECASE)
_LONGEST = 4096
_CAPACITY_FORMS = "a percentage such as 12.5, a weight such as 2w, or resources such as [memory=10240,vcores=12]"
_FAIR_FORMS = "resources such as '10240 mb, 12 vcores', 'memory-mb=10240, vcores=12' or '50%'"


def _resource(written: str) -> str:
    lower = written.lower()
    return _NAMES.get(lower, lower) if lower in _NAMES or lower in _SCALES else resource_name(written)


def _amount(resource: str, digits: str, unit: str) -> Amount:
    if unit.lower() in ("%", "w"):
        return Amount("percent" if unit == "%" else "weight", exact(digits))
    scale = _SCALES.get(resource, 1)
    if unit:
        scale = _UNITS[unit.lower()] * (1 if resource == "memory" else scale)
    return Amount("absolute", exact(digits) * scale)


def _named(written: str) -> Amounts | None:
    amounts = {}
    for part in filter(None, map(str.strip, written.split(","))):
        found = _NAMED.fullmatch(part)
        if not found or (resource := _resource(found[1])) in amounts:
            return None
        amounts[resource] = _amount(resource, found[2], found[3])
    return amounts if len(amounts) <= MAX_RESOURCE_KINDS else None


def capacity(value: object) -> Amounts:
    """As the capacity scheduler writes them. A bare number is a percentage, and -1 is all."""
    written = word(value)
    if re.fullmatch(r"-1(\.0*)?", written):
        written = "100"
    if len(written) <= _LONGEST:
        if found := _SINGLE.fullmatch(written):
            amounts: Amounts | None = {EVERY: _amount(EVERY, found[1], "w" if found[2].lower() == "w" else "%")}
        else:
            amounts = _named(written[1:-1]) if written[:1] + written[-1:] == "[]" else None
        if amounts is not None and all(each.mode != "percent" or each.number <= 100 for each in amounts.values()):
            return amounts
    raise expected(_CAPACITY_FORMS, value)


def allocation(value: object) -> Amounts:
    """As the fair scheduler writes them."""
    written = word(value)
    amounts: Amounts | None = None
    if len(written) > _LONGEST:
        pass
    elif "=" in written:
        amounts = _named(written)
    elif (found := _SINGLE.fullmatch(written)) and found[2] == "%":
        amounts = {EVERY: _amount(EVERY, found[1], "%")}
    elif not _SUFFIXED.sub("", written) and not re.search(r"[0-9],[0-9]", written):
        parts = [(_resource(name), digits, percent) for digits, percent, name in _SUFFIXED.findall(written)]
        amounts = {part[0]: _amount(*part) for part in parts}
        amounts = amounts if len(amounts) == len(parts) else None
    if not amounts or any(each.mode == "weight" for each in amounts.values()):
        raise expected(_FAIR_FORMS, value)
    return amounts


def amount_of(amounts: Amounts, resource: str) -> Amount | None:
    return amounts.get(resource) or amounts.get(EVERY)

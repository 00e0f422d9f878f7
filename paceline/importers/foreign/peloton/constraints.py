"""Constraints, which count the labels of a host or of the tasks on it."""

from typing import Any

from paceline.events.manifests import values
from paceline.events.specs import NODE_LABEL
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.peloton.fields import enum
from paceline.importers.foreign.result import Manifest
from paceline.importers.foreign.values import count

_type = enum("", "label", "and", "or")
_kind = enum("", "task", "host")
_condition = enum("", "less_than", "equal", "greater_than")

Rule = tuple[str, str, Any]  # a manifest's key, a label, and its values or its most instances


def placement(constraint: Key, own_labels: dict[str, str]) -> Manifest:
    keys: Manifest = {}
    for part in _conjuncts(constraint):
        rule = _rule(part, own_labels)
        if rule is None:
            part.drop("only a node's labels, and the number of the job's own instances on it, can be asked for")
            continue
        key, label, wanted = rule
        known = keys.setdefault(key, {}).get(label)
        if known is not None and key == "require":
            if not (wanted := [value for value in wanted if value in known]):
                part.drop(f"a node has one value of {label}, and another is required already")
                continue
        elif known is not None:
            wanted = min(known, wanted) if key == "max_per" else [*known, *wanted]
        keys[key][label] = wanted
    return keys


def _conjuncts(constraint: Key) -> list[Key]:
    if not constraint:
        return []
    if constraint["type"].read(_type) != "and":
        return [constraint]
    return [part for item in constraint["andconstraint"]["constraints"].items() for part in _conjuncts(item)]


def _rule(constraint: Key, own_labels: dict[str, str]) -> Rule | None:
    if constraint["type"].read(_type) != "or":
        return _label_rule(constraint["labelconstraint"], own_labels)
    rules = [_rule(item, own_labels) for item in constraint["orconstraint"]["constraints"].items()]
    required = [rule for rule in rules if rule and rule[0] == "require"]
    if len(required) < len(rules) or len({label for _, label, _ in required}) != 1:
        return None
    return "require", required[0][1], [value for _, _, wanted in required for value in wanted]


def _label_rule(constraint: Key, own_labels: dict[str, str]) -> Rule | None:
    kind = constraint["kind"].read(lambda value: "task" if str(value).lower().endswith("pod") else _kind(value))
    test = constraint["condition"].read(_condition), constraint["requirement"].read(count, 0)
    label = constraint["label"]["key"].carry(values.label_key)
    value = constraint["label"]["value"].carry(values.label_value)
    if label is None or value is None:
        return None
    is_absent = test in (("equal", 0), ("less_than", 1))
    if kind == "host" and (is_absent or test in (("equal", 1), ("greater_than", 0))):
        return "avoid" if is_absent else "require", NODE_LABEL if label == "hostname" else label, [value]
    if kind == "task" and own_labels.get(label) == value and (is_absent or (test[0] == "less_than" and test[1])):
        constraint.note("becomes `max_per`, which counts this job's instances, and not other jobs with that label.")
        return "max_per", NODE_LABEL, test[1] or 1
    return None

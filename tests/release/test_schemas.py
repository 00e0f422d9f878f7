"""Schemas change only by gaining a version, which may only add fields that have defaults."""

import copy
import hashlib
import json
from itertools import pairwise
from pathlib import Path

import pytest

from paceline import schemas
from paceline.events.codec.avro_types import schema_of
from paceline.events.codec.records import WIRE_TYPES

FOLDER = Path(schemas.__file__).parent
RELEASED = dict(line.split() for line in Path(__file__).with_name("released-schemas.txt").read_text().splitlines())


def without_docs(schema):
    if isinstance(schema, dict):
        return {
            key: value if key == "default" else without_docs(value) for key, value in schema.items() if key != "doc"
        }
    return list(map(without_docs, schema)) if isinstance(schema, list) else schema


def digest(file):
    """Unlike Avro's own fingerprint, it covers the defaults."""
    return hashlib.sha256(json.dumps(without_docs(json.loads(file.read_text())), sort_keys=True).encode()).hexdigest()[
        :16
    ]


def breaks(old, new, place=""):
    """What keeps a reader of either schema from reading the other's records."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [fault for pair in zip(old, new, strict=True) for fault in breaks(*pair, place)]
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{place} has another type"]
    if any(old.get(key) != new.get(key) for key in ("type", "name", "namespace", "symbols")):
        return [f"{place} has another type"]
    faults = [fault for key in ("items", "values") if key in old for fault in breaks(old[key], new[key], place)]
    before, after = ({field["name"]: field for field in each.get("fields", ())} for each in (old, new))
    faults += [f"{place}.{name} has gone" for name in before.keys() - after.keys()]
    faults += [
        f"{place}.{name} has no default" for name in after.keys() - before.keys() if "default" not in after[name]
    ]
    for name in before.keys() & after.keys():
        faults += breaks(before[name]["type"], after[name]["type"], f"{place}.{name}")
        if before[name].get("default", ...) != after[name].get("default", ...):
            faults.append(f"{place}.{name} has another default")
    return faults


def test_every_schema_is_listed_and_as_it_was_released():
    found = {file.relative_to(FOLDER).as_posix(): digest(file) for file in FOLDER.rglob("*.avsc")}
    assert {name: found.get(name) for name in RELEASED} == RELEASED, "a released schema never changes"
    unlisted = "\n".join(f"{name} {found[name]}" for name in sorted(found.keys() - RELEASED.keys()))
    assert not unlisted, f"add these lines to released-schemas.txt:\n{unlisted}"


def test_each_version_can_stand_in_for_the_one_before():
    requests = sorted(FOLDER.glob("request.v*.avsc"), key=lambda file: int(file.suffixes[0][2:]))
    lineages = schemas.event_schemas() | {"request": [json.loads(file.read_text()) for file in requests]}
    assert [fault for name, all_ in lineages.items() for pair in pairwise(all_) for fault in breaks(*pair, name)] == []


def test_the_newest_schemas_are_those_of_the_event_types():
    newest = {name: versions[-1] for name, versions in schemas.event_schemas().items()}
    assert newest == {kind.__name__: schema_of(kind) for kind in WIRE_TYPES}, "make schemas"


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        (lambda fields: fields.append({"name": "more", "type": "long", "default": 0}), []),
        (lambda fields: fields.append({"name": "more", "type": "long"}), [".spec.groups.more has no default"]),
        (lambda fields: fields.pop(0), [".spec.groups.name has gone"]),
        (lambda fields: fields[1].update(type="double"), [".spec.groups.instances has another type"]),
        (lambda fields: fields[1].update(default=2), [".spec.groups.instances has another default"]),
    ],
)
def test_a_break_is_found_however_deep_it_lies(change, faults):
    old = schemas.event_schemas()["SubmitJob"][0]
    new = copy.deepcopy(old)
    groups = next(field for field in new["fields"][-1]["type"]["fields"] if field["name"] == "groups")
    change(groups["type"]["items"]["fields"])
    assert breaks(old, new) == faults

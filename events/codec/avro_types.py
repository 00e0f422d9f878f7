"""Derives Avro schemas from the event types. Run it to rewrite the newest version of each in schemas/events/.

A released schema is never rewritten: copy it to the next version number first.
"""

import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from paceline import schemas
from paceline.events.codec.records import WIRE_TYPES

NAMESPACE = "paceline"
PRIMITIVES: dict[type, str] = {
    inspect.NoneType: "null",
    inspect.BoolType: "boolean",
    inspect.IntType: "long",
    inspect.FloatType: "double",
    inspect.StrType: "string",
    inspect.BytesType: "bytes",
    # Not an Avro enum: a new symbol would break older readers.
    inspect.LiteralType: "string",
}


def schema_of(event_type: type[msgspec.Struct]) -> schemas.Schema:
    return {"namespace": NAMESPACE, **_avro_type(inspect.type_info(event_type), set())}


def _avro_type(info: inspect.Type, defined: set[type]) -> Any:
    match info:
        case inspect.ListType() | inspect.VarTupleType():
            return {"type": "array", "items": _avro_type(info.item_type, defined)}
        case inspect.DictType():
            return {"type": "map", "values": _avro_type(info.value_type, defined)}
        case inspect.UnionType():
            branches = [_avro_type(branch, defined) for branch in info.types]
            return sorted(branches, key=lambda branch: branch != "null")
        case inspect.StructType():
            return _record(info, defined)
        case _:
            return PRIMITIVES[type(info)]


def _record(info: inspect.StructType, defined: set[type]) -> Any:
    if info.cls in defined:
        return info.cls.__name__
    defined.add(info.cls)
    return {
        "type": "record",
        "name": info.cls.__name__,
        "doc": " ".join((info.cls.__doc__ or "").split()),
        "fields": [_field(field, defined) for field in info.fields],
    }


def _field(field: inspect.Field, defined: set[type]) -> schemas.Schema:
    described = {"name": field.encode_name, "type": _avro_type(field.type, defined)}
    if not field.required:
        default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
        described["default"] = json.loads(msgspec.json.encode(default))
        if default is not None and isinstance(described["type"], list):
            described["type"].reverse()  # a union's default belongs to its first branch
    return described


def _layout(schema: schemas.Schema) -> str:
    """One field a line: short enough to read, and a change is a one-line diff."""
    head = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in schema.items() if key != "fields")
    fields = ",\n".join(f"    {json.dumps(field)}" for field in schema["fields"])
    return f'{{\n{head}  "fields": [\n{fields}\n  ]\n}}\n'


def _without_docs(text: str) -> object:
    return json.loads(text, object_hook=lambda keys: keys | {"doc": ""})


def write_schemas() -> None:
    """A type that has changed gets a new version, since its newest may have been released."""
    folder, known = Path(schemas.__file__).parent / "events", schemas.event_schemas()
    for event_type in WIRE_TYPES:
        text, versions = _layout(schema_of(event_type)), known.get(event_type.__name__, [])
        changed = not versions or _without_docs(text) != _without_docs(json.dumps(versions[-1]))
        (folder / f"{event_type.__name__}.v{len(versions) + changed}.avsc").write_text(text)


if __name__ == "__main__":
    write_schemas()

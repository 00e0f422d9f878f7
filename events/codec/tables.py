"""Many structs of one type as one Avro record of columns. Its schema is derived from that of one struct.

The derivation is part of the journal's format: a change to it changes fingerprints, and old tables become unreadable.
"""

import json
from collections.abc import Collection, Sequence
from functools import cache, partial
from io import BytesIO
from typing import Any

from msgspec import NODEFAULT, Struct, inspect

from paceline.events.codec import columns
from paceline.events.codec.columns import NO_ENTRIES, STEPS, Column, Field, Lists, Optionals, Rows, Values, in_full
from paceline.events.codec.framing import DAMAGE, HEADER_SIZE, DecodeError, header_of
from paceline.schemas import Schema

FieldName = tuple[type[Struct], str]


class Table:
    """`left_out` names fields, at any depth, that are stored elsewhere. `links` are columns of integers to add."""

    def __init__(
        self, kind: type[Struct], row_schema: Schema, left_out: Collection[FieldName] = (), links: Sequence[str] = ()
    ) -> None:
        self.kind, self.links = kind, links
        self._rows = _Derivation(left_out).column(f"{kind.__name__}Table", row_schema, _type_info(kind))
        fields = [*self._rows.schema["fields"], *({"name": name, "type": STEPS.schema} for name in links)]
        self.schema: Schema = {"namespace": "paceline", **self._rows.schema, "fields": fields}
        self.header = header_of(self.schema)

    @property
    def schema_text(self) -> str:
        return json.dumps(self.schema, separators=(",", ":"))

    def encode(self, rows: Sequence[Struct], *links: Sequence[int]) -> bytes:
        out = BytesIO()
        out.write(self.header)
        self._rows.write(out, rows)
        for link in links:
            STEPS.write(out, link)
        return out.getvalue()

    def decode(self, record: bytes, rows: int) -> list[list[Any]]:
        """The rows, and then each link."""
        data = BytesIO(record)
        data.seek(HEADER_SIZE)
        try:
            found = [self._rows.read(data, rows), *[in_full(STEPS.read(data, rows), rows) for _ in self.links]]
        except DAMAGE as error:
            raise DecodeError(f"a damaged table of {self.kind.__name__}: {error}") from error
        if data.tell() != len(record):
            raise DecodeError(f"a table of {self.kind.__name__} with {len(record) - data.tell()} bytes after its end")
        return found


_type_info = cache(inspect.type_info)


class _Derivation:
    """Walks a schema and the Python type together. An older schema lacks some fields, which get their defaults."""

    def __init__(self, left_out: Collection[FieldName]) -> None:
        self._left_out = left_out
        self._defined: dict[str, Schema] = {}

    def column(self, name: str, avro: Any, info: inspect.Type) -> Column:
        match info:
            case inspect.IntType():
                return STEPS
            case inspect.StructType():
                return self._rows(name, self._defined[avro] if isinstance(avro, str) else avro, info)
            case inspect.ListType() | inspect.VarTupleType():
                items = self.column(f"{name}_items", avro["items"], info.item_type)
                return Lists(name, items, list if isinstance(info, inspect.ListType) else tuple)
            case inspect.UnionType():
                (branch,) = (each for each in avro if each != "null")
                (inner,) = (each for each in info.types if not isinstance(each, inspect.NoneType))
                return Optionals(name, self.column(f"{name}_items", branch, inner))
            case inspect.DictType(value_type=inspect.IntType()):
                return Values(name, avro, columns.shared_amounts, _items_of)
            case inspect.DictType():
                return Values(name, avro, _selectors if avro["values"] != "string" else _maps, _items_of)
            case inspect.LiteralType():
                return Values(name, avro, partial(_literals, {each: each for each in info.values}))
            case _:
                return Values(name, avro, columns.shared_texts if avro == "string" else list)

    def _rows(self, name: str, avro: Schema, info: inspect.StructType) -> Rows:
        self._defined[avro["name"]] = avro
        declared = {field.name: field for field in info.fields}
        fields, blanks = [], {}
        for each in avro["fields"]:
            field = declared[each["name"]]
            default = field.default if field.default_factory is NODEFAULT else field.default_factory()
            if (info.cls, field.name) in self._left_out:
                blanks[field.name] = NO_ENTRIES if default == {} else None if default is NODEFAULT else default
            else:
                column = self.column(f"{name}_{field.name}", each["type"], field.type)
                fields.append(Field(field.name, column, default, each.get("default")))
        return Rows(name, info.cls, fields, blanks)


def _items_of(maps: Sequence[dict[str, Any]]) -> list[tuple[Any, ...]]:
    """Unlike the mappings themselves, these differ if their order does."""
    return list(map(tuple, map(dict.items, maps)))


def _maps(maps: list[dict[str, str]]) -> list[dict[str, str]]:
    return [each or NO_ENTRIES for each in maps]


def _selectors(maps: list[dict[str, list[str]]]) -> list[dict[str, tuple[str, ...]]]:
    return [{key: tuple(values) for key, values in each.items()} or NO_ENTRIES for each in maps]


def _literals(allowed: dict[Any, Any], values: list[str]) -> list[str]:
    return list(map(allowed.__getitem__, values))

"""Another scheduler's file, as a tree that remembers what was read. Whatever was not is reported, so nothing is lost.

Importers never see the plain values. They reach each through a `Key`, and a key that they do not know stays unread.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeVar, overload

from paceline.events.errors import InputError
from paceline.events.fields import FieldError, KeyPath, Reader, expected
from paceline.events.limits import MAX_FOREIGN_KEYS, MAX_NAME, MAX_NESTING
from paceline.files import Document, Source

T = TypeVar("T")
D = TypeVar("D")
Shape = Literal["value", "mapping", "list"]
Note = tuple[int, str]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """A key in one spelling, since Protobuf's tools write instanceCount, instancecount or instance_count."""
    return name.strip().replace("_", "").lower()


class Key:
    """A key that is absent or null is false, and so is all that is looked up in it."""

    __slots__ = ("_places", "children", "line", "name", "notes", "parent", "shape", "source", "state", "title", "value")

    def __init__(self, source: Source, line: int, parent: "Key | None" = None, name: str = "") -> None:
        self.source, self.line, self.parent, self.name = source, line, parent, name
        self.title = ""  # what tells it from others of its name: an index, or an XML element's `name`
        self.shape: Shape = "value"
        self.value: Any = None
        self.children: list[Key] = []
        self._places: dict[str, list[int]] | None = None
        self.state: Literal["unread", "read", "dropped"] = "unread"
        self.notes: list[Note] = parent.notes if parent is not None else []

    def add(self, name: str, line: int, value: object = None) -> "Key":
        child = Key(self.source, line, self, name)
        child.value = value
        self.children.append(child)
        return child

    def __bool__(self) -> bool:
        return bool(self.children) or self.value is not None

    def __getitem__(self, names: str | tuple[str, ...]) -> "Key":
        """The entry of any of these names. Of several, the last counts, as it does for the files' own readers."""
        wanted = (names,) if isinstance(names, str) else names
        found = [key for key in self.named(*wanted) if key]
        for earlier in found[:-1]:
            earlier.drop(f"line {found[-1].line} gives it again")
        return found[-1] if found else Key(self.source, self.line, self, wanted[0])

    def named(self, *names: str) -> list["Key"]:
        entries = self.entries()
        if self._places is None:
            self._places = {}
            for place, key in enumerate(entries):
                self._places.setdefault(folded(key.name), []).append(place)
        return [entries[place] for place in sorted(at for name in names for at in self._places.get(folded(name), ()))]

    def entries(self) -> list["Key"]:
        if self and self.shape != "mapping":
            raise self.error(expected("a mapping of keys to values", self._plain()).problem)
        self.accept()
        return self.children

    def items(self) -> list["Key"]:
        """A list's items. Anything else stands for a list of one."""
        if self.shape != "list":
            return [self] if self else []
        self.accept()
        return [item for item in self.children if item]

    def accept(self) -> None:
        """Count the key as carried over. Those in it must each be read too."""
        if self.state == "unread":
            self.state = "read"

    def _plain(self) -> object:
        return self.value if self.value is not None else [] if self.shape == "list" else {}

    def peek(self, reader: Reader[T]) -> T | None:
        """The value, which still counts as unread."""
        try:
            return reader(self._plain()) if self else None
        except FieldError as error:
            raise self.error(error.problem) from None

    @overload
    def read(self, reader: Reader[T]) -> T | None: ...
    @overload
    def read(self, reader: Reader[T], default: D) -> T | D: ...
    def read(self, reader: Reader[T], default: object = None) -> object:
        self.accept()
        return self.peek(reader) if self else default

    def require(self, reader: Reader[T]) -> T:
        if (value := self.read(reader)) is None:
            raise self.error("is missing.")
        return value

    def carry(self, reader: Reader[T]) -> T | None:
        """Reads a value that the other scheduler may allow and Paceline may not. It is then dropped with a note."""
        self.accept()
        try:
            return reader(self._plain()) if self else None
        except FieldError as error:
            self.drop(f"it {error.problem.removesuffix('.')}")
            return None

    def drop(self, why: str = "") -> None:
        if self and self.state != "dropped":
            self.state = "dropped"
            self.note(f"is not carried over: {why}." if why else "is not carried over.")

    def note(self, remark: str) -> None:
        self.notes.append((self.line, f"{self.path} {remark}"))

    def error(self, problem: str) -> InputError:
        return self.source.error(self.line, f"{self.path} {problem}")

    @property
    def path(self) -> str:
        parts = []
        key = self
        while key.parent is not None:
            parts.append((f".{key.name[:MAX_NAME]}" if key.name else "") + (key.title and f"[{key.title[:MAX_NAME]}]"))
            key = key.parent
        return "".join(reversed(parts)).removeprefix(".") or "the document"

    def walk(self) -> Iterator["Key"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def drop_unread(self, reasons: Mapping[str, str]) -> None:
        """`reasons` are by a part of the key's folded name."""
        if self.state == "unread":
            name = folded(self.name or (self.parent.name if self.parent else ""))
            self.drop(next((why for part, why in reasons.items() if part in name), ""))
        elif self.state == "read":
            for child in self.children:
                child.drop_unread(reasons)


class Trees:
    """Makes the trees of one YAML or JSON file's documents."""

    def __init__(self, any_document: Document) -> None:
        self._source = any_document.source
        self._lines: dict[KeyPath, int] = {}
        self._room = MAX_FOREIGN_KEYS
        for path, line in any_document.positions(self._source):
            self._lines[path] = line
            if len(self._lines) > MAX_FOREIGN_KEYS:
                raise too_many_keys(self._source, line)

    def of(self, document: Document) -> Key:
        root = Key(self._source, self._lines.get(document.path, 1))
        self._fill(root, document.value, document.path)
        return root

    def _fill(self, key: Key, value: object, path: KeyPath) -> None:
        self._room -= 1
        if self._room < 0:
            raise too_many_keys(self._source, key.line)
        if not isinstance(value, dict | list):
            key.value = value
            return
        if len(path) > MAX_NESTING:
            raise self._source.error(key.line, f"values are nested more than {MAX_NESTING} deep.")
        key.shape = "mapping" if isinstance(value, dict) else "list"
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            child = key.add(name if isinstance(name, str) else "", self._lines.get((*path, name), key.line))
            child.title = "" if isinstance(name, str) else str(name)
            self._fill(child, item, (*path, name))


def too_many_keys(source: Source, line: int) -> InputError:
    return source.error(line, f"this file has more than {MAX_FOREIGN_KEYS:,} keys, which is the limit for an import.")

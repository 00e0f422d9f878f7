"""Hadoop's properties: from its XML, from lines of name=value, or from the JSON or YAML of Ambari and EMR."""

import re

from paceline.events.limits import MAX_FOREIGN_KEYS, MAX_NESTING
from paceline.files import Source
from paceline.importers.foreign.keys import Key, too_many_keys
from paceline.importers.foreign.values import flag, word

PREFIX = "yarn.scheduler.capacity."

_FIRST_LINE = re.compile(r"(?:[ \t]*+(?:[#!].*+)?\n)*+[ \t]*+[\w.-]++[ \t]*+=")
_QUOTED = re.compile(r"""\s*+(["'])([^"']*+)\1\s*+""")
_REFERENCE = re.compile(r"\s*\$\{([^}$ ]+)\}\s*")
_QUEUE_PROPERTY = re.compile(re.escape(PREFIX) + r"(root\..+)\.([^.]+)")
_MOST_REFERENCES = 20  # as in Hadoop


def is_properties(source: Source) -> bool:
    return bool(_FIRST_LINE.match(source.text)) and PREFIX in source.text


def is_wrapped(value: object, depth: int = 0) -> bool:
    if depth > MAX_NESTING or not isinstance(value, dict | list):
        return False
    if isinstance(value, dict) and any(name.startswith(PREFIX) for name in value):
        return True
    return any(is_wrapped(item, depth + 1) for item in (value.values() if isinstance(value, dict) else value))


def _flat(source: Source, line: int) -> Key:
    root = Key(source, line)
    root.shape = "mapping"
    return root


def read_properties(source: Source) -> Key:
    root = _flat(source, 1)
    for number, line in enumerate(re.finditer(r"^.*$", source.text, re.MULTILINE), 1):
        if number > MAX_FOREIGN_KEYS:
            raise too_many_keys(source, number)
        name, equals, value = line[0].lstrip().partition("=")
        if name and name[0] not in "#!":
            if not equals:
                raise source.error(number, "this line is not of the form name=value.")
            spaced = name != name.rstrip()  # otherwise a leading space means that an ACL lists only groups
            quoted = _QUOTED.fullmatch(value)
            root.add(name.strip(), number, quoted[2] if quoted else value.removeprefix(" ") if spaced else value)
    return root


def properties_of_xml(configuration: Key) -> Key:
    """One key for each <property>, and for each other element."""
    root = _flat(configuration.source, configuration.line)
    final = set()
    for element in configuration.entries():
        if element.name.lower() != "property":
            root.add(f"<{element.name}>", element.line, "")
            continue
        name = element.title or element["name"].read(word) or "<property>"
        key = root.add(name, element.line, element["value"].value or "")
        if name in final:
            key.drop("an earlier value is final")
        if element["final"].carry(flag):
            final.add(name)
        for part in element.entries():
            if part.name.lower() not in ("name", "value", "final", "description", "source", "tag"):
                root.add(f"<{part.name}> in {name}", part.line, "")
    return root


class Properties:
    """The capacity scheduler's properties anywhere in a tree, by their names less the prefix."""

    def __init__(self, root: Key) -> None:
        self._root = root
        self._by_name: dict[str, Key] = {}
        holders = [key for key in root.walk() if any(child.name.startswith(PREFIX) for child in key.children)]
        for holder in holders:
            _detach(holder)
            for key in holder.entries():
                if key.state == "dropped":
                    continue
                if (earlier := self._by_name.get(key.name)) is not None:
                    earlier.drop(f"line {key.line} gives it again")
                self._by_name[key.name] = key

    def __getitem__(self, name: str) -> Key:
        """A value that is only `${other}` stands for that property."""
        key = self._by_name.get(PREFIX + name)
        if key is not None and key.value is not None and not str(key.value).strip() and ".acl_" not in name:
            key.accept()  # to Hadoop, an empty value is none
            key = None
        if key is None:
            return Key(self._root.source, self._root.line, self._root, PREFIX + name)
        for _ in range(_MOST_REFERENCES):
            found = _REFERENCE.fullmatch(key.value) if isinstance(key.value, str) else None
            if not found or (other := self._by_name.get(found[1])) is None:
                break
            other.accept()
            key.value = other.value
        return key

    def drop_unlisted(self) -> None:
        """Once every listed queue is read, a capacity that is left is that of a queue which YARN does not have."""
        unread = {name: key for name, key in self._by_name.items() if key.state == "unread"}
        paths = {found[1] for name in unread if (found := _QUEUE_PROPERTY.fullmatch(name)) and found[2] == "capacity"}
        for name, key in unread.items():
            if (found := _QUEUE_PROPERTY.fullmatch(name)) and found[1] in paths:
                parent, _, queue = found[1].rpartition(".")
                is_queue = parent == "root" or f"{PREFIX}{parent}.capacity" in self._by_name
                if is_queue and not queue.endswith("template"):  # nor is a node label or a template a queue
                    key.drop(f"{found[1]} is not reached by the lists of `queues`, so YARN ignores it too")


def _detach(holder: Key) -> None:
    """Accept the keys that enclose a mapping of properties, and leave them out of the paths in notes."""
    above: Key | None = holder
    while above is not None:
        above.accept()
        above = above.parent
    holder.parent = None

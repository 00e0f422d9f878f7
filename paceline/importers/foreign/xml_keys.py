"""XML as keys. An attribute is a key too, but for `name`, which is its element's title. No entity is ever expanded."""

from typing import Any
from xml.parsers.expat import ErrorString

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from paceline.events.limits import MAX_FOREIGN_KEYS, MAX_NESTING
from paceline.files import Source
from paceline.importers.foreign.keys import Key, too_many_keys


class _Builder:
    """The parser's target."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = source.text.lstrip()  # XML allows nothing before its declaration, but editors put lines there
        self._skipped = source.line_at(len(source.text) - len(self._text)) - 1
        self._open: list[tuple[Key, list[str]]] = []
        self._count = 0
        self._parser: Any = DefusedXMLParser(target=self)
        self._expat = self._parser.parser
        self._expat.specified_attributes = True  # a DOCTYPE's defaults would be copied to every element

    def parse(self) -> Key:
        try:
            self._parser.feed(self._text)
            self._parser.close()
        except DefusedXmlException:
            cause = "this XML declares an entity, and those are never expanded. Write its text in place."
            raise self._source.error(self._line(), cause) from None
        except ParseError as error:
            cause = f"this is not valid XML: {ErrorString(error.code)} at column {error.position[1] + 1}."
            raise self._source.error(error.position[0] + self._skipped, cause) from None
        return self._root

    def _line(self) -> int:
        return int(self._expat.CurrentLineNumber) + self._skipped

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        line, name = self._line(), _local(tag)
        self._count += 1 + len(attributes)
        if self._count > MAX_FOREIGN_KEYS:
            raise too_many_keys(self._source, line)
        if len(self._open) > MAX_NESTING:
            raise self._source.error(line, f"elements are nested more than {MAX_NESTING} deep.")
        if self._open:
            key = self._open[-1][0].add(name, line)
        else:
            key = self._root = Key(self._source, line, name=name)
        for attribute, value in attributes.items():
            if attribute.lower() == "name":
                key.title = value.strip()
            else:
                key.add(_local(attribute), line, value)
        self._open.append((key, []))

    def data(self, text: str) -> None:
        self._open[-1][1].append(text)

    def end(self, tag: str) -> None:
        key, parts = self._open.pop()
        key.value = "".join(parts)
        if not key.value.strip():
            key.shape = "mapping"
        elif key.children:
            key.shape = "mapping"
            key.add("(text)", key.line, key.value)


def _local(name: str) -> str:
    return name.rpartition("}")[2]


def read_xml(source: Source) -> Key:
    return _Builder(source).parse()

"""JSON values, one after another as in JSON Lines. Lines are worked out only when something is wrong."""

import json
import re
from collections.abc import Iterator
from typing import Any

from paceline.events.fields import KeyPath, quote
from paceline.events.json_text import DECODER, DuplicateKeyError
from paceline.events.limits import MAX_NESTING
from paceline.files.source import Source

_NEXT_VALUE = re.compile(r"\S")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
_TRAILING_COMMA = re.compile(r",\s*[}\]]")


def read_json(source: Source) -> list[Any]:
    values = []
    end = 0
    try:
        while start := _NEXT_VALUE.search(source.text, end):
            value, end = DECODER.raw_decode(source.text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise _syntax_error(source, error) from None
    except DuplicateKeyError:
        raise _duplicate_error(source) from None
    except RecursionError:
        line = next((line for path, line in json_positions(source) if len(path) > MAX_NESTING), 1)
        raise source.error(line, f"values are nested more than {MAX_NESTING} deep.") from None
    except ValueError:
        longest = max(re.finditer(r"[0-9]+", source.text), key=lambda digits: len(digits[0]))
        raise source.error(source.line_at(longest.start()), "a number has too many digits.") from None
    return values


def _syntax_error(source: Source, error: json.JSONDecodeError) -> Exception:
    if comma := _TRAILING_COMMA.match(source.text, max(source.text.rfind(",", 0, error.pos + 1), 0), error.pos + 1):
        return source.error(source.line_at(comma.start()), "JSON allows no comma before a closing bracket.")
    if error.pos >= len(source.text.rstrip()):
        return source.error(source.line_at(len(source.text.rstrip())), "the JSON ends before its brackets close.")
    cause = error.msg.removesuffix(" at").removesuffix(" starting")
    return source.error(error.lineno, f"this is not valid JSON: {cause[0].lower()}{cause[1:]} at column {error.colno}.")


def _duplicate_error(source: Source) -> Exception:
    seen = set()
    for path, line in json_positions(source):
        if path in seen:
            return source.error(line, f"the key {quote(path[-1])} appears twice.")
        seen.add(path)
    return source.error(1, "a key appears twice.")


def json_positions(source: Source) -> Iterator[tuple[KeyPath, int]]:
    """The line of every key and item, as far as the JSON is valid. Each path starts with its document's index."""
    path: list[Any] = [-1]  # an index in each open list; in each open object a key, or None between entries
    line = 1
    for found in _TOKEN.finditer(source.text):
        token = found[0]
        if token == "\n":
            line += 1
            continue
        if token in "}]":
            path.pop()
        elif path[-1] is None:
            path[-1] = json.loads(token)
            yield tuple(path), line
            continue
        elif isinstance(path[-1], int):
            path[-1] += 1
            yield tuple(path), line
        if token in "{[":
            path.append(None if token == "{" else -1)
        elif isinstance(path[-1], str):
            path[-1] = None

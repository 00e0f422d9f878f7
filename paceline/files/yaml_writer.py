"""YAML that is quick to write and easy to search: a line for each key, or for each record of a list."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache

_PLAIN = re.compile(r"[A-Za-z_/][A-Za-z0-9_./-]*|[1-9][0-9]*(?:[KMGTP]i?|[dhms])")
_KEYWORDS = {"true", "false", "null", "yes", "no", "on", "off", "y", "n"}  # with YAML 1.1's, for other readers


def dump_yaml(document: Mapping[str, object]) -> str:
    lines = []
    for key, value in document.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            lines.append(f"{_text(key)}:\n")
            lines.extend(f"  - {_flow(item)}\n" for item in value)
        else:
            lines.append(f"{_text(key)}: {_flow(value)}\n")
    return "".join(lines)


def _flow(value: object) -> str:
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, dict):
        return "{" + ", ".join([f"{_text(key)}: {_flow(item)}" for key, item in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_flow, value)) + "]"
    return str(value) if type(value) is int else json.dumps(value)


@lru_cache(maxsize=4096)
def _text(value: str) -> str:
    if _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in quoted)

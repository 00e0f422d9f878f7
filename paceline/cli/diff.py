"""How two manifests differ, key by key."""

import difflib
from collections.abc import Iterator
from typing import Any

from paceline.files import dump_yaml

Manifest = dict[str, Any]


def diff_lines(before: Manifest | None, after: Manifest) -> list[str]:
    """A unified diff of their YAML, without the header that names two files."""
    old, new = (dump_yaml(manifest).splitlines() if manifest else [] for manifest in (before, after))
    lines = list(difflib.unified_diff(old, new, lineterm=""))[3:]
    return ["..." if line.startswith("@@") else f"{line[0]} {line[1:]}" for line in lines]


def changed_keys(before: Manifest, after: Manifest) -> Iterator[str]:
    """As in `image` and `env.MODE`."""
    for key in before | after:
        old, new = before.get(key, {}), after.get(key, {})
        if isinstance(old, dict) and isinstance(new, dict):
            yield from (f"{key}.{inner}" for inner in changed_keys(old, new))
        elif old != new:
            yield key

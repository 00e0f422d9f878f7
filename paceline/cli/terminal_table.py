"""Columns fitted to a terminal. Not by rich, whose table takes over a millisecond for each row."""

import os
import textwrap
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from unicodedata import category, east_asian_width

_BOLD, _DIM, _RED, _GREEN, _YELLOW, _CYAN = "1", "2", "31", "32", "33", "36"
_STATE_STYLES = {
    **dict.fromkeys(("pending", "draining", "drained", "cordoned", "not enforced"), _YELLOW),
    **dict.fromkeys(("succeeded", "ready"), _GREEN),
    **dict.fromkeys(("failed", "rejected", "lost"), _RED),
    **dict.fromkeys(("cancelled", "expired"), _DIM),
    "running": _CYAN,
}
_GAP = "  "
_LONGEST_CELL = 160
_NARROWEST = 8  # below this, lines are left to overflow


def fitted_lines(titles: list[str], rows: list[list[str]]) -> Iterator[str]:
    """The widest columns are narrowed until the table fits, and their cells go on over more lines."""
    import shutil  # a command that prints to a pipe need not load it

    room = shutil.get_terminal_size().columns
    rows = [[cell if len(cell) <= _LONGEST_CELL else cell[: _LONGEST_CELL - 1] + "…" for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(titles, *rows, strict=True)]
    while sum(widths) + len(_GAP) * (len(widths) - 1) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    is_plain = bool(os.environ.get("NO_COLOR")) or os.environ.get("TERM") == "dumb"
    for row in (titles, *rows):
        styles = ["" if is_plain else _BOLD if row is titles else _STATE_STYLES.get(cell, "") for cell in row]
        for parts in zip_longest(*map(_folded, row, widths), fillvalue=""):
            yield _GAP.join(map(_padded, parts, widths, styles)).rstrip()


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if category(it) in ("Mn", "Me", "Cf") else 1 + (east_asian_width(it) in "WF") for it in text)


@cache
def _folded(cell: str, width: int) -> list[str]:
    if _width(cell) <= width:
        return [cell]
    # textwrap counts characters, and some take two columns.
    characters = width
    while True:
        lines = textwrap.wrap(cell, characters, break_on_hyphens=False)
        if characters == 1 or all(_width(line) <= width for line in lines):
            return lines
        characters -= 1


def _padded(text: str, width: int, style: str) -> str:
    return (f"\x1b[{style}m{text}\x1b[0m" if style and text else text) + " " * (width - _width(text))

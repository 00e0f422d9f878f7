"""Prints text that came from users, without letting it reach the terminal as an escape sequence."""

import sys

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}
_ESCAPES_BUT_LAYOUT = {code: escape for code, escape in _ESCAPES.items() if chr(code) not in "\n\t"}


def printable(text: str) -> str:
    """The text with control characters spelled out, but for new lines and tabs."""
    return text.translate(_ESCAPES_BUT_LAYOUT)


def tell(text: str) -> None:
    """Print a remark or an error on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def on_one_line(text: str) -> str:
    return text if text.isprintable() else text.translate(_ESCAPES)  # the test is many times quicker

from collections.abc import Callable
from typing import Any, Self


class Trial:
    """The part of `contextlib.ExitStack` that it needs, at a fifth of the cost."""

    __slots__ = ("_undo",)

    def __init__(self) -> None:
        self._undo: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._undo:
            undo, arguments = self._undo.pop()
            undo(*arguments)

    def callback(self, undo: Callable[..., object], *arguments: Any) -> None:
        self._undo.append((undo, arguments))

    def adopt(self, inner: "Trial") -> None:
        """Keep the changes of an inner trial until this one ends."""
        self._undo += inner._undo
        inner._undo = []

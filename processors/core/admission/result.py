"""The two ways in which a request can be answered."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

NAMES_COMPARED = 1000


class Refusal(Exception):  # noqa: N818
    """A request that cannot be granted. Raised before anything is emitted, so that it changes nothing."""

    def __init__(self, code: str, reason: str, uid: str = "") -> None:
        super().__init__(reason)
        self.code, self.reason, self.uid = code, reason, uid


class Grant(NamedTuple):
    name: str
    change: str
    state: str = "applied"
    uid: str = ""
    changes: list[str] = []  # noqa: RUF012


def did_you_mean(name: str, known: Iterable[str]) -> str:
    nearest = process.extractOne(name, islice(known, NAMES_COMPARED), scorer=fuzz.ratio, score_cutoff=75)
    return f" Did you mean {nearest[0]}?" if nearest else ""

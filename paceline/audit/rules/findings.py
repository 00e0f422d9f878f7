"""What the checks report. Times are seconds since 1970, and jobs are given by uid."""

from typing import NamedTuple

from msgspec import Struct


class Breach(NamedTuple):
    rule: str
    text: str


class Violation(Struct, frozen=True, kw_only=True):
    seq: int
    time: float
    rule: str
    job: str
    text: str


class Eviction(Struct, frozen=True, kw_only=True):
    """`rule` is the one that the scheduler named. `grounds` are what the checker found, from its own numbers."""

    seq: int
    time: float
    job: str
    pool: str
    runs: list[int]
    rule: str
    claimant: str | None
    claimant_pool: str | None
    claimant_owner: str | None
    claimant_principal: str | None
    lawful: bool
    grounds: str

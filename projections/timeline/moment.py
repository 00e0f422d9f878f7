"""A point in a journal's past, as users name it."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from paceline.events.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Moment(NamedTuple):
    """Just after the round that holds the entry `seq`, or the last round by `time`. With neither, the present."""

    seq: int | None = None
    time: int | None = None

    def precedes(self, seq: int, time: int) -> bool:
        """Whether the round with this number and time had yet to happen."""
        return (self.seq is not None and seq > self.seq) or (self.time is not None and time > self.time)

    def follows(self, seq: int, time: int) -> bool:
        return (self.seq is not None and seq < self.seq) or (self.time is not None and time < self.time)

    def __str__(self) -> str:
        return rfc3339(self.time) if self.time is not None else str(self.seq or 0)


PRESENT = Moment()


def parse_moment(written: str | None, flag: str = "--at") -> Moment:
    """A bare integer is a position. A time without an offset is in this machine's zone."""
    if written is None:
        return PRESENT
    if re.fullmatch("[0-9]{1,18}", written):
        return Moment(seq=int(written))
    try:
        moment = datetime.fromisoformat(written.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} must be a journal position, or a time such as 2025-03-01T14:05:00Z, but is {written!r}."
        ) from None
    return Moment(time=microseconds(moment))


def check_within(moment: Moment, began: int | None, entries: int) -> None:
    """A later time than the last round's is no error, since an idle cluster writes nothing."""
    if moment == PRESENT:
        return
    named = str(moment) if moment.seq is None else f"Entry {moment.seq}"
    if began is None:
        raise InputError(f"{named} is before the journal, which is still empty.")
    if moment.precedes(1, began):
        raise InputError(f"{named} is before the journal, which begins with entry 1 at {rfc3339(began)}.")
    if moment.seq is not None and moment.seq > entries:
        raise InputError(f"{named} is past the end of the journal, whose last entry is {entries}.")


def as_datetime(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def rfc3339(time: int) -> str:
    return as_datetime(time).isoformat().replace("+00:00", "Z")

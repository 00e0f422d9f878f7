"""A column of dates and times, as programs and spreadsheets write them."""

import re
from datetime import UTC, datetime

from paceline.events.fields import quote
from paceline.importers.table import Row

_WRITTEN = re.compile(
    r"([0-9]{1,4})([-/.])([0-9]{1,2})\2([0-9]{1,4}),?[ T]+([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?\s*([ap]m)?", re.I
)
_UNIX = re.compile(r"[0-9]{10}(\.[0-9]{1,9})?")
_MONTHS = 12
_FORM = "Write it as 2017-10-09 07:01:55."


def read_moments(rows: list[Row], column: str) -> list[float]:
    """Seconds since 1970. A time with no zone is in UTC. Some date must show whether day or month comes first."""
    dates = [found for row in rows if (found := _WRITTEN.fullmatch(row.text(column))) and len(found[1]) <= 2]
    day_first = any(found[2] == "." or int(found[1]) > _MONTHS for found in dates)
    is_clear = day_first or any(int(found[3]) > _MONTHS for found in dates)
    return [_moment(row, column, day_first if is_clear else None) for row in rows]


def _moment(row: Row, column: str, day_first: bool | None) -> float:
    cell = row.text(column)
    if _UNIX.fullmatch(cell):
        return float(cell)
    try:
        found = _WRITTEN.fullmatch(cell)
        if found and len(found[1]) <= 2 and day_first is None:
            raise row.error(f"{column} is {quote(cell)}, where day and month could be either way round. {_FORM}")
        moment = _from_parts(found, bool(day_first)) if found else datetime.fromisoformat(cell.removesuffix(" UTC"))
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise row.error(f"{column} is {quote(cell or None)}, which is no date and time. {_FORM}") from None


def _from_parts(found: re.Match[str], day_first: bool) -> datetime:
    first, second, third, hour, minute, seconds = (int(found[part] or 0) for part in (1, 3, 4, 5, 6, 7))
    if len(found[1]) > 2:
        year, month, day = first, second, third
    else:
        year = third if len(found[4]) > 2 else 2000 + third
        month, day = (second, first) if day_first else (first, second)
    if found[8]:
        hour = hour % 12 + 12 * (found[8].lower() == "pm")
    return datetime(year, month, day, hour, minute, seconds)

"""`replay` and `verify`, which read nothing but the journal."""

import asyncio
import re
import sys
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from paceline.cli import EXIT_NO, tables
from paceline.cli.flags import journal_options
from paceline.cli.output import json_option, print_json, progress, say, tell
from paceline.cli.show import show_counts, show_time
from paceline.events import journal_reader
from paceline.events.errors import InputError
from paceline.events.journal import JournalError
from paceline.events.specs import SECOND
from paceline.server.buses import read_only_bus

if TYPE_CHECKING:
    from paceline.server.replay import Replayed

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@click.command()
@journal_options
@click.option("--at", metavar="SEQ|TIME", help="Stop at a journal position or an RFC 3339 time.")
@json_option
def replay(as_json: bool, **source: Any) -> None:
    """Rebuild jobs, nodes and pools from the journal alone, whether or not a server is running."""
    past = replay_journal(**source)
    if as_json:
        print_json({"jobs": past.jobs, "nodes": past.nodes, "pools": past.pools})
        return
    now = past.position.time / SECOND
    states = show_counts(Counter(job.state for job in past.jobs)) or "none"
    say(f"Replayed to entry {past.position.seq}, of {show_time(now)}. Jobs: {states}.\n")
    tables.print_jobs(past.jobs, now)
    say()
    tables.print_nodes(past.nodes)
    say()
    tables.print_pools(past.pools)


def replay_journal(data: Path, broker: str | None, cell: str, at: str | None) -> "Replayed":
    seq, time = (None, None) if at is None else _parse_point(at)
    from paceline.server.replay import replay

    with progress("Replaying") as done:
        return replay(data, broker, cell, until_seq=seq, until_time=time, progress=done)


def _parse_point(at: str) -> tuple[int | None, int | None]:
    if re.fullmatch("[0-9]{1,18}", at):
        return int(at), None
    try:
        moment = datetime.fromisoformat(at.upper()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f"--at must be a journal position, or a time such as 2025-03-01T14:05:00Z, but is {at!r}."
        ) from None
    return None, (moment - _EPOCH) // timedelta(microseconds=1)


@click.command()
@journal_options
@json_option
def verify(data: Path, broker: str | None, cell: str, as_json: bool) -> None:
    """Check every journal entry's sequence number and hash. Exits 1 and names the first bad entry."""
    try:
        verified = asyncio.run(_verify(data, broker, cell))
    except JournalError as error:
        if as_json:
            print_json({"ok": False, "seq": error.seq, "reason": str(error)})
        tell(str(error))
        sys.exit(EXIT_NO)
    if as_json:
        print_json({"ok": True, **msgspec.structs.asdict(verified)})
    else:
        counts = f"entries {verified.entries}, rounds {verified.rounds}, epochs {verified.epochs}"
        say(f"The journal is intact: {counts}.\nIts last hash is {verified.hash}.")


async def _verify(data: Path, broker: str | None, cell: str) -> journal_reader.Verified:
    async with read_only_bus(data, broker, cell) as bus:
        with progress("Verifying") as done:
            return await journal_reader.verify(bus, progress=done)

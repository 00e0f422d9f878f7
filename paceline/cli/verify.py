"""`verify` and `checkpoint`."""

import re
import sys
from contextlib import aclosing
from pathlib import Path
from typing import Any

import click
import msgspec

from paceline.audit.checkpoints import latest_checkpoint
from paceline.audit.rules import Eviction
from paceline.audit.verification import RulesAudit, RulesReport, check_signatures, verify_journal
from paceline.cli import EXIT_NO
from paceline.cli.flags import journal_options
from paceline.cli.output import json_option, print_json, print_table, progress, say
from paceline.cli.past import server_for, source_options, take_source
from paceline.cli.show import show_time
from paceline.events.bus.base import Bus, DataLostError
from paceline.events.checkpoints import Checkpoint, read_checkpoint
from paceline.events.errors import InputError, PacelineError
from paceline.events.journal import JournalError
from paceline.events.journal.reader import START, Verified, read_rounds
from paceline.local.terminal import tell

_MOST_SHOWN = 20


@click.command()
@click.option(
    "--checkpoint",
    "files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A checkpoint that the journal must match. Repeatable.",
)
@click.option("--key", "keys", multiple=True, metavar="HEX", help="A public key that may sign checkpoints. Repeatable.")
@click.option("--rules", is_flag=True, help="Also check every decision against the rules, and decide it again.")
@click.option("--job", metavar="JOB", help="With --rules, report only on this job.")
@source_options
@json_option
def verify(
    files: tuple[Path, ...], keys: tuple[str, ...], rules: bool, job: str | None, as_json: bool, **flags: Any
) -> None:
    """Check that the journal is whole, matches checkpoints kept elsewhere, and kept the rules. Exits 1 if not."""
    _check_usage(files, keys, rules, job)
    checkpoints = {str(file): read_checkpoint(file) for file in files}
    try:
        check_signatures(checkpoints, [key.lower() for key in keys])
    except PacelineError as error:
        _fail(error, as_json)
    audit = RulesAudit(job) if rules else None
    try:
        with progress("Verifying") as done:
            verified = take_source(flags).read(lambda bus: verify_journal(bus, checkpoints, audit, done))
    except (JournalError, DataLostError) as error:
        _fail(error, as_json)
    report = audit.finish() if audit else None
    ok = not (report and report.violation_count)
    if as_json:
        vouched = max((each.seq for each in checkpoints.values()), default=None)
        print_json({"ok": ok, **msgspec.structs.asdict(verified), "checkpoint": vouched, "rules": report})
    else:
        _print_chain(verified, checkpoints)
        if report:
            _print_rules(report)
    sys.exit(0 if ok else EXIT_NO)


def _check_usage(files: tuple[Path, ...], keys: tuple[str, ...], rules: bool, job: str | None) -> None:
    if job is not None and not rules:
        raise InputError("--job needs --rules.")
    if keys and not files:
        raise InputError("--key needs a --checkpoint FILE to check.")
    for key in keys:
        if not re.fullmatch("[0-9a-fA-F]{64}", key):
            raise InputError(f"--key takes 64 hexadecimal digits, as in a checkpoint's public_key, but got {key!r}.")


def _fail(error: PacelineError, as_json: bool) -> None:
    if as_json:
        print_json({"ok": False, "seq": error.seq if isinstance(error, JournalError) else None, "reason": str(error)})
    tell(str(error))
    sys.exit(EXIT_NO)


def _print_chain(verified: Verified, checkpoints: dict[str, Checkpoint]) -> None:
    counts = f"entries {verified.entries}, rounds {verified.rounds}, epochs {verified.epochs}"
    say(f"The journal is intact: {counts}.\nIts last hash is {verified.hash}.")
    for name, each in checkpoints.items():
        say(f"It matches {name} at entry {each.seq}, signed by {each.signer} with the key {each.public_key}.")
    if checkpoints and (later := verified.entries - max(each.seq for each in checkpoints.values())):
        say(f"No checkpoint vouches for the last {later} of its entries.")


def _print_rules(report: RulesReport) -> None:
    runs = f"{report.runs:,} run{'s' * (report.runs != 1)}"
    decided = f"{report.rounds_decided_again:,} round{'s' * (report.rounds_decided_again != 1)}"
    say(f"Checked {runs}. Decided {decided} again, as {report.engine}.")
    for engine, rounds in report.other_engines.items():
        say(f"Rounds of the engine {engine}, which were checked but not decided again: {rounds:,}.")
    shown = report.evictions if report.job else report.evictions[-_MOST_SHOWN:]
    for eviction in shown:
        say(f"\n{_describe(eviction)}")
    if len(shown) < report.eviction_count:
        say(f"\nThose are {len(shown)} of {report.eviction_count:,} evictions. See others with --job or --json.")
    elif not shown:
        say(f"{report.job} was never evicted." if report.job else "Nothing was evicted.")
    say()
    if not report.violation_count:
        say(f"Every decision{f' about {report.job}' if report.job else ''} kept the rules.")
        return
    rows = [(each.seq, show_time(each.time), each.rule, each.job, each.text) for each in report.violations]
    print_table(("seq", "time", "rule", "job", "violation"), rows)
    tell(f"Violations of the rules: {report.violation_count:,}.")


def _describe(each: Eviction) -> str:
    runs = f"{len(each.runs)} run{'s' * (len(each.runs) > 1)}"
    lines = [f"Entry {each.seq}, {show_time(each.time)}: {runs} of {each.job} in {each.pool} evicted by {each.rule}."]
    if each.claimant:
        sender = "" if each.claimant_principal == each.claimant_owner else f", sent by {each.claimant_principal}"
        lines.append(f"For {each.claimant} in {each.claimant_pool}, owned by {each.claimant_owner}{sender}.")
    lines.append(f"{'By the rules' if each.lawful else 'AGAINST THE RULES'}: {each.grounds}.")
    return "\n  ".join(lines)


@click.command()
@journal_options
@json_option
def checkpoint(as_json: bool, **flags: Any) -> None:
    """Print the leader's latest signed checkpoint, as JSON. Keep it where the cluster's operators cannot reach."""
    flags["archive"] = None
    if client := server_for(flags):
        entries, found = client.journal().seq, client.checkpoint()
    else:
        entries, found = take_source(flags).read(_latest_on_bus)
    print_json(found)
    if found.seq < entries:
        tell(f"This is the latest that was signed. It covers {found.seq} of the journal's {entries} entries.")


async def _latest_on_bus(bus: Bus) -> tuple[int, Checkpoint]:
    tip = START
    with progress("Reading the journal") as done:
        async with aclosing(read_rounds(bus, progress=done)) as rounds:
            async for whole in rounds:
                tip = whole.position
    found = await latest_checkpoint(bus, tip)
    if found is None:
        raise PacelineError("No scheduler has signed a checkpoint of this journal. One does so as soon as it leads.")
    return tip.seq, found

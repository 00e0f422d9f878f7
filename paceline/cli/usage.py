"""`usage` and `export`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, get_args

import click

from paceline.audit.export import history as tables
from paceline.audit.export.history import FORMATS
from paceline.audit.usage import Meter, Period, measure_usage
from paceline.cli.output import json_option, print_json, print_table, progress
from paceline.cli.past import source_options, take_source
from paceline.events.errors import InputError
from paceline.events.files import replacing
from paceline.events.units import BYTE_RESOURCES, in_order
from paceline.local.terminal import tell
from paceline.projections.timeline.moment import parse_moment, rfc3339

_GIB = 1 << 30
_GROUPS = ("pool", "owner")


@click.command()
@click.option("--by", default="pool,owner", metavar="pool,owner", help="What to sum by: either, both, or `total`.")
@click.option("--period", type=click.Choice(get_args(Period)), help="Sum each period apart, in UTC.")
@click.option("--since", metavar="SEQ|TIME", help="Count from here.")
@click.option("--until", metavar="SEQ|TIME", help="Count up to here.")
@source_options
@json_option
def usage(by: str, period: Period | None, since: str | None, until: str | None, as_json: bool, **flags: Any) -> None:
    """Sum what runs held, in resource-seconds, from the journal alone. A figure that may change is marked open."""
    groups = [] if by == "total" else list(dict.fromkeys(by.split(",")))
    if not set(groups) <= set(_GROUPS):
        raise InputError(f"--by takes pool, owner, pool,owner or total, but got {by!r}.")
    start, end = parse_moment(since, "--since"), parse_moment(until, "--until")
    source = take_source(flags)
    with progress("Reading the journal") as done:
        rows, open_from = source.read(lambda bus: measure_usage(bus, Meter(groups, period), start, end, done))
    if open_from is not None:
        limit = "The archive ends at" if source.archive else "The journal is settled only up to"
        tell(f"{limit} {rfc3339(open_from)}. Figures that reach past that are open, and may change.")
    if as_json:
        print_json(rows)
        return
    keys = ["period"] * bool(period) + groups
    resources = in_order(resource for row in rows for resource in row.used)
    marks = ["state"] * (open_from is not None)
    print_table(
        [*keys, *map(seconds_title, resources), *marks],
        [
            [
                *(getattr(row, key) for key in keys),
                *(show_used(name, row.used) for name in resources),
                *("open" if row.open else "closed" for _ in marks),
            ]
            for row in rows
        ],
    )


def seconds_title(resource: str) -> str:
    return f"{resource}-gib-s" if resource in BYTE_RESOURCES else f"{resource}-s"


def show_used(resource: str, used: dict[str, float]) -> str:
    if resource not in used:
        return ""
    return f"{used[resource] / (_GIB if resource in BYTE_RESOURCES else 1):,.2f}".rstrip("0").rstrip(".")


@click.command()
@click.argument("table", type=click.Choice(list(tables.TABLES)), default="runs", metavar="[TABLE]")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Default: standard output.")
@click.option("--format", "format_name", type=click.Choice(FORMATS), help="Default: by the file's suffix, or csv.")
@source_options
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
def export(table: str, output: Path | None, format_name: str | None, as_json: bool, **flags: Any) -> None:
    """Write a TABLE of the journal: runs (the default), jobs, requests or decisions."""
    chosen, source = _choose_format(output, format_name or ("jsonl" if as_json else None)), take_source(flags)
    if output is None or (output.exists() and not output.is_file()):
        with output.open("wb") if output else nullcontext(sys.stdout.buffer) as stream:
            source.read(lambda bus: tables.export(bus, table, chosen, stream))
        return
    if not output.parent.is_dir():
        raise InputError(f"{output} cannot be written: there is no folder {output.parent}.")
    if source.archive and output.exists() and output.samefile(source.archive):
        raise InputError(f"{output} is the archive that is being read. Name another file.")
    with replacing(output) as stream, progress("Exporting") as done:
        count = source.read(lambda bus: tables.export(bus, table, chosen, stream, done))
    tell(f"Wrote {count:,} {table} to {output}.")


def _choose_format(output: Path | None, stated: str | None) -> str:
    chosen = stated or (output.suffix.lower().removeprefix(".") if output else "csv")
    if chosen not in FORMATS:
        raise InputError(f"{output} does not end in .parquet, .csv or .jsonl. Say which it is with --format.")
    if chosen == "parquet" and output is None and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file with --output.")
    return chosen

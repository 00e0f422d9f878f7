"""`get --all-cells`: one list from the servers of several cells."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click
import msgspec

from paceline.cli import EXIT_NO
from paceline.cli.flags import is_given
from paceline.cli.output import print_json
from paceline.client import ApiError, Cells, CellsError, Client, JobView, NodeView, PoolView
from paceline.events.errors import InputError, PacelineError
from paceline.local.terminal import tell

View = TypeVar("View", JobView, NodeView, PoolView)

all_cells_option = click.option("--all-cells", is_flag=True, help="Ask every cell in PACELINE_CELLS.")

_OF_ONE_CELL = ("watch", "after", "at", "archive", "data", "broker", "cell")


def print_across_cells(
    query: Callable[[Client], list[View]],
    print_table: Callable[[list[View], list[str]], None],
    flags: dict[str, Any],
    *,
    as_json: bool,
    named: str | None,
    order: Callable[[View], float] | None = None,
) -> None:
    """Prints what the cells that answered hold, then names those that did not, and exits 1 if there are any."""
    if name := next(filter(is_given, _OF_ONE_CELL), None):
        raise InputError(f"--{name} is for one cell, so it does not go with --all-cells.")
    failures: dict[str, PacelineError] = {}
    try:
        answers = Cells().ask(lambda client: (_unless_missing(query, client), client.seq))
    except CellsError as error:
        answers, failures = error.answers, error.failures
    rows = [(cell, view) for cell, (views, _) in answers.items() for view in views]
    if named and not (rows or failures):
        raise PacelineError(f"No cell has {named}.")
    if order:
        rows.sort(key=lambda row: order(row[1]))
    limit = flags.get("limit") or len(rows)
    if as_json:
        print_json([{"cell": cell} | msgspec.structs.asdict(view) for cell, view in rows[:limit]])
    else:
        print_table([view for _, view in rows[:limit]], [cell for cell, _ in rows[:limit]])
    sys.stdout.flush()
    if len(rows) > limit:
        tell("There are more.")
    if flags["position"]:
        for cell, (_, seq) in answers.items():
            tell(f"The cell {cell} is as of journal entry {seq}.")
    if failures:
        tell(str(CellsError(answers, failures)))
        sys.exit(EXIT_NO)


def _unless_missing(query: Callable[[Client], list[View]], client: Client) -> list[View]:
    """A cell that has nothing of this name has answered, and has not failed."""
    try:
        return query(client)
    except ApiError as error:
        if error.code == "not_found":
            return []
        raise

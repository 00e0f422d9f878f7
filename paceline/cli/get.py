"""`get`: list jobs, runs, nodes or pools, now or as they were."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from paceline.cli import service_lists, tables
from paceline.cli.flags import journal_options, options
from paceline.cli.output import json_option, print_json
from paceline.client import Client
from paceline.events.decisions import JobState
from paceline.events.errors import PacelineError
from paceline.events.specs import SECOND
from paceline.projections.views import JobView, NodeView, PoolView

if TYPE_CHECKING:
    from paceline.server.replay import Replayed

View = TypeVar("View", JobView, NodeView, PoolView)

list_options = options(
    click.argument("name", required=False),
    json_option,
    click.option("--at", metavar="SEQ|TIME", help="As of a journal position or an RFC 3339 time, from the journal."),
    journal_options,
)


class Kinds(click.Group):
    """Takes `job` for `jobs`, and so on."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, cmd_name.removesuffix("s") + "s")


@click.group(cls=Kinds)
def get() -> None:
    """List jobs, runs, endpoints, volumes, nodes or pools. With --json the answer is a list, even for one name."""


@get.command()
@list_options
@click.option("--state", "states", multiple=True, type=click.Choice(get_args(JobState)), help="Only in this state.")
@click.option("--pool", metavar="POOL", help="Only in this pool or below it.")
@click.option("--owner", metavar="NAME", help="Only this owner's.")
def jobs(
    name: str | None, states: tuple[str, ...], pool: str | None, owner: str | None, as_json: bool, **source: Any
) -> None:
    """List jobs, ended ones too, oldest first."""
    if past := _past(**source):
        found = _named(past.jobs, "job", name, lambda job: name in (job.name, job.uid))[-1 if name else 0 :]
    elif name:
        found = [_client(source).job(name)]
    else:
        found = _client(source).jobs(states=states, pool=pool, owner=owner)
    found = [
        job
        for job in found
        if (not states or job.state in states) and (not pool or _within(job.pool, pool)) and owner in (None, job.owner)
    ]
    if as_json:
        print_json(found)
    else:
        tables.print_jobs(found, past.position.time / SECOND if past else time.time())


@get.command()
@click.argument("job")
@json_option
def runs(job: str, as_json: bool) -> None:
    """List each attempt of a job's instances, and where it ran."""
    found = Client().runs(job)
    if as_json:
        print_json(found)
    else:
        tables.print_runs(found, time.time())


@get.command()
@list_options
def nodes(name: str | None, as_json: bool, **source: Any) -> None:
    """List nodes, with how much of each resource is taken."""
    if past := _past(**source):
        found = _named(past.nodes, "node", name, lambda node: node.name == name)
    else:
        found = [_client(source).node(name)] if name else _client(source).nodes()
    (print_json if as_json else tables.print_nodes)(found)


@get.command()
@list_options
def pools(name: str | None, as_json: bool, **source: Any) -> None:
    """Draw the tree of pools, with what each reserves, is entitled to, uses and waits for."""
    past = _past(**source)
    found = _named(past.pools if past else _client(source).pools(), "pool", name, lambda pool: _within(pool.name, name))
    if as_json:
        print_json([min(found, key=lambda pool: pool.name)] if name else found)
    else:
        tables.print_pools(found)


get.add_command(service_lists.endpoints)
get.add_command(service_lists.volumes)


def _client(source: dict[str, Any]) -> Client:
    given = click.get_current_context().get_parameter_source("data") == click.core.ParameterSource.COMMANDLINE
    return Client(data=source["data"] if given else None)


def _past(at: str | None, **journal: Any) -> "Replayed | None":
    if at is None:
        return None
    from paceline.cli.audit import replay_journal

    return replay_journal(at=at, **journal)


def _named(views: list[View], kind: str, name: str | None, matches: Callable[[View], bool]) -> list[View]:
    if name and not (views := [view for view in views if matches(view)]):
        raise PacelineError(f"There is no {kind} {name!r}. `paceline get {kind}s` lists them.")
    return views


def _within(pool: str | None, ancestor: str | None) -> bool:
    return f"{pool}/".startswith(f"/{(ancestor or '').strip('/')}/".replace("//", "/"))

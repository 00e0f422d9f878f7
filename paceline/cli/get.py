"""`get`: list jobs, runs, nodes or pools, now or as they were."""

from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from paceline.cli import service_lists, tables
from paceline.cli.flags import options
from paceline.cli.output import json_option, print_json
from paceline.cli.past import answerer, past_options, time_of
from paceline.events.decisions import JobState
from paceline.events.errors import PacelineError
from paceline.projections.views import JobView, NodeView, PoolView

View = TypeVar("View", JobView, NodeView, PoolView)

list_options = options(
    click.argument("name", required=False),
    json_option,
    past_options,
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
    asked = answerer(source)
    found = [asked.job(name)] if name else asked.jobs(states=states, pool=pool, owner=owner)
    found = [
        job
        for job in found
        if (not states or job.state in states) and (not pool or _within(job.pool, pool)) and owner in (None, job.owner)
    ]
    if as_json:
        print_json(found)
    else:
        tables.print_jobs(found, time_of(asked, source))


@get.command()
@click.argument("job")
@json_option
@past_options
def runs(job: str, as_json: bool, **source: Any) -> None:
    """List each attempt of a job's instances, and where it ran."""
    asked = answerer(source)
    found = asked.runs(job)
    if as_json:
        print_json(found)
    else:
        tables.print_runs(found, time_of(asked, source))


@get.command()
@list_options
def nodes(name: str | None, as_json: bool, **source: Any) -> None:
    """List nodes, with how much of each resource is taken."""
    asked = answerer(source)
    found = [asked.node(name)] if name else asked.nodes()
    if as_json:
        print_json(found)
    else:
        tables.print_nodes(found, time_of(asked, source))


@get.command()
@list_options
def pools(name: str | None, as_json: bool, **source: Any) -> None:
    """Draw the tree of pools, with what each reserves, is entitled to, uses and waits for."""
    found = _named(answerer(source).pools(), "pool", name, lambda pool: _within(pool.name, name))
    if as_json:
        print_json([min(found, key=lambda pool: pool.name)] if name else found)
    else:
        tables.print_pools(found)


get.add_command(service_lists.endpoints)
get.add_command(service_lists.volumes)


def _named(views: list[View], kind: str, name: str | None, matches: Callable[[View], bool]) -> list[View]:
    if name and not (views := [view for view in views if matches(view)]):
        raise PacelineError(f"There is no {kind} {name!r}. `paceline get {kind}s` lists them.")
    return views


def _within(pool: str | None, ancestor: str | None) -> bool:
    return f"{pool}/".startswith(f"/{(ancestor or '').strip('/')}/".replace("//", "/"))

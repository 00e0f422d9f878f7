"""`cancel`, `scale` and `delete`."""

import click

from paceline.cli.output import json_option
from paceline.cli.verdicts import report
from paceline.client import Client
from paceline.events.limits import MAX_INSTANCES


@click.command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
@json_option
def cancel(jobs: tuple[str, ...], as_json: bool) -> None:
    """Stop jobs. Their tasks get SIGTERM, then SIGKILL after the job's stop_grace."""
    report(Client().send({"cancel": job} for job in jobs), as_json)


@click.command()
@click.argument("job")
@click.argument("instances", type=click.IntRange(0, MAX_INSTANCES))
@json_option
def scale(job: str, instances: int, as_json: bool) -> None:
    """Change how many instances JOB has. Scaling down stops the highest-numbered ones."""
    report(Client().send([{"scale": {"job": job, "instances": instances}}]), as_json)


@click.group()
def delete() -> None:
    """Delete an empty pool. Jobs are never deleted: `paceline cancel` stops one."""


@delete.command("pool")
@click.argument("pools", nargs=-1, required=True, metavar="POOL...")
@json_option
def delete_pool(pools: tuple[str, ...], as_json: bool) -> None:
    """Delete pools that have no children and no live jobs."""
    report(Client().send({"delete_pool": pool} for pool in pools), as_json)

"""`cancel`, `scale` and `delete`."""

import click

from paceline.cli.flags import Kinds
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


@click.group(cls=Kinds)
def delete() -> None:
    """Delete an empty pool, a volume or a lost node. Jobs are never deleted: `paceline cancel` stops one."""


@delete.command("pool")
@click.argument("pools", nargs=-1, required=True, metavar="POOL...")
@json_option
def delete_pool(pools: tuple[str, ...], as_json: bool) -> None:
    """Delete pools that have no children and no live jobs."""
    report(Client().send({"delete_pool": pool} for pool in pools), as_json)


@delete.command("node")
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...")
@json_option
def delete_node(nodes: tuple[str, ...], as_json: bool) -> None:
    """Forget nodes that are lost. One that is heard from again joins anew."""
    report(Client().send({"remove_node": node} for node in nodes), as_json)


@delete.command("volume")
@click.argument("job")
@click.argument("instances", nargs=-1, type=click.IntRange(0), metavar="[INSTANCE]...")
@json_option
def delete_volume(job: str, instances: tuple[int, ...], as_json: bool) -> None:
    """Erase the data of volumes that are no longer in use: those of these instances of JOB, or else all of JOB's."""
    requests = ({"delete_volumes": {"job": job, "instance": instance}} for instance in instances or (None,))
    report(Client().send(requests), as_json)

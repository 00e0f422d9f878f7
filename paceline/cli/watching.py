"""`get --watch`: all that matches, and then a line for each change."""

import sys
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click
import msgspec

from paceline.cli.output import say
from paceline.cli.past import client_or_journal
from paceline.cli.show import show_amounts
from paceline.client import Client
from paceline.events.errors import InputError
from paceline.events.wire.bodies import Update
from paceline.events.wire.views import JobView, NodeView, PoolView

View = TypeVar("View")

watch_option = click.option("-w", "--watch", is_flag=True, help="Go on, and print each change as it happens.")

_WIDTHS = (8, 8, 28, 9)


def live_client(source: dict[str, Any]) -> Client:
    asked = None if source["at"] else client_or_journal(source)
    if not isinstance(asked, Client):
        raise InputError("--watch follows a running server, so it does not go with --at, --archive or --broker.")
    return asked


def print_updates(
    updates: Iterable[Update[View]],
    describe: Callable[[View], tuple[str, str, str]],
    wanted: Callable[[View], bool],
    as_json: bool,
) -> None:
    if not as_json:
        _print_line("SEQ", "TIME", "NAME", "STATE", "DETAIL")
    for update in updates:
        update.items = list(filter(wanted, update.items))
        if not as_json:
            when = str(update.seq), time.strftime("%H:%M:%S", time.localtime(update.time))
            for row in (*map(describe, update.items), *((key, "gone", "it no longer matches") for key in update.gone)):
                _print_line(*when, *row)
        elif update.items or update.gone or update.reset:
            sys.stdout.buffer.write(msgspec.json.encode(update) + b"\n")
        sys.stdout.flush()


def _print_line(*cells: str) -> None:
    say("  ".join([*map(str.ljust, cells, _WIDTHS), " ".join(cells[-1].split())]).rstrip())


def describe_job(job: JobView) -> tuple[str, str, str]:
    counts = f"{job.running} running, {job.succeeded}/{job.instances} done" if job.uid else ""
    ready = "" if job.ready is None else f"{job.ready} ready"
    return job.uid or job.name, job.state, "; ".join(filter(None, (counts, ready, job.reason)))


def describe_node(node: NodeView) -> tuple[str, str, str]:
    return node.name, node.state, f"{node.runs} runs hold {show_amounts(node.used)}" if node.runs else "idle"


def describe_pool(pool: PoolView) -> tuple[str, str, str]:
    amounts = {"uses": pool.used, "is entitled to": pool.entitlement, "waits for": pool.demand}
    told = (f"{verb} {show_amounts(amount)}" for verb, amount in amounts.items() if any(amount.values()))
    return pool.name, pool.state, "; ".join([f"{pool.jobs} jobs", *told])

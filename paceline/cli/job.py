"""`wait`, `history` and `explain`."""

import sys
import time

import click

from paceline.cli import EXIT_NO
from paceline.cli.flags import as_seconds
from paceline.cli.output import json_option, print_json, print_table, say, tell
from paceline.cli.show import show_time
from paceline.client import Client, JobView


def describe(job: JobView) -> str:
    """As in `etl failed: instance 3 exited with code 1`."""
    verb = f"is still {job.state}" if job.finished is None else job.state
    return f"{job.name} {verb}" + (f": {job.reason}" if job.reason else "")


@click.command()
@click.argument("jobs", nargs=-1, required=True, metavar="JOB...")
@click.option("--timeout", metavar="TIME", callback=as_seconds, help="Give up after this long, such as 90s or 2h.")
@json_option
def wait(jobs: tuple[str, ...], timeout: float | None, as_json: bool) -> None:
    """Wait for jobs to end. Exits 0 only if every one succeeded."""
    client = Client()
    deadline = None if timeout is None else time.monotonic() + timeout
    views = []
    for job in [client.job(name) for name in jobs]:
        views.append(view := job if job.uid is None else _await_end(client, job.uid, deadline))
        if view.state != "succeeded":
            tell(describe(view))
        elif not as_json:
            say(f"{view.name} succeeded")
    if as_json:
        print_json(views)
    if any(view.state != "succeeded" for view in views):
        sys.exit(EXIT_NO)


def _await_end(client: Client, uid: str, deadline: float | None) -> JobView:
    try:
        return client.wait(uid, None if deadline is None else deadline - time.monotonic())
    except TimeoutError:
        return client.job(uid)


@click.command()
@click.argument("job")
@json_option
def history(job: str, as_json: bool) -> None:
    """List what happened to JOB, with each step's position in the journal."""
    lines = Client().history(job)
    if as_json:
        print_json(lines)
    else:
        rows = [(line.seq, show_time(line.time), line.event, line.text) for line in lines]
        print_table(("seq", "time", "event", "detail"), rows)


@click.command()
@click.argument("job")
@json_option
def explain(job: str, as_json: bool) -> None:
    """Say why JOB waits or where it ran, and what would change that."""
    explanation = Client().explain(job)
    if as_json:
        print_json(explanation)
    else:
        say("\n  ".join(line.strip() for line in explanation.lines))

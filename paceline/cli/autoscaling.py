"""`autoscaling`: what an autoscaler needs to know."""

import click

from paceline.cli.output import json_option, print_json, print_table, say
from paceline.cli.show import show_amounts, show_pairs
from paceline.client import Client
from paceline.events.wire.views import Autoscaling


@click.command()
@json_option
def autoscaling(as_json: bool) -> None:
    """Show the demand that more nodes would meet, by node shape, and the nodes that are safe to remove."""
    advice = Client().autoscaling()
    if as_json:
        print_json(advice)
        return
    if advice.demand:
        _print_demand(advice)
    else:
        say("No work waits for room.")
    say(f"Safe to remove: {', '.join(advice.removable) or 'none'}")


def _print_demand(advice: Autoscaling) -> None:
    waiting = [
        (
            f"{each.instances} (elastic)" if each.elastic else each.instances,
            show_amounts(each.resources),
            show_pairs({label: "|".join(values) for label, values in each.require.items()}),
            each.like or "no known node",
            ", ".join(each.jobs),
        )
        for each in advice.demand
    ]
    print_table(("waiting", "each", "require", "fits", "jobs"), waiting)
    say()
    if advice.shapes:
        shapes = [(each.like, show_amounts(each.resources), each.nodes, each.elastic_nodes) for each in advice.shapes]
        print_table(("nodes like", "each", "needed", "more for training"), shapes)
        say()

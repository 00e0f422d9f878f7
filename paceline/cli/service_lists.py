"""`get endpoints` and `get volumes`."""

import sys
from typing import Any

import click

from paceline.cli.output import json_option, print_json, print_table, say
from paceline.cli.past import client_or_journal, past_options
from paceline.client import Client
from paceline.events.machine import host_and_port
from paceline.events.wire.services import EndpointView


@click.command()
@click.argument("job")
@click.option("-w", "--watch", is_flag=True, help="Print them again at each change, until the job ends.")
@json_option
def endpoints(job: str, watch: bool, as_json: bool) -> None:
    """List where the ready instances of JOB listen."""
    client = Client()
    for index, found in enumerate(client.watch_endpoints(job) if watch else [client.endpoints(job)]):
        if as_json:
            print_json(found)
        else:
            if index:
                say()
            _print_endpoints(found)
        sys.stdout.flush()


def _print_endpoints(found: list[EndpointView]) -> None:
    ports = list(dict.fromkeys(port for each in found for port in each.ports))
    rows = [(each.instance, each.version, each.node, *(_address(each, port) for port in ports)) for each in found]
    print_table(("instance", "version", "node", *ports), rows)


def _address(endpoint: EndpointView, port: str) -> str:
    return host_and_port(endpoint.address, endpoint.ports[port]) if port in endpoint.ports else ""


@click.command()
@click.argument("job", required=False)
@json_option
@past_options
def volumes(job: str | None, as_json: bool, **source: Any) -> None:
    """List the volumes of stateful jobs, live or ended."""
    found = client_or_journal(source).volumes(job)
    if as_json:
        print_json(found)
    else:
        rows = [(each.job, each.instance, each.state, each.node, each.pool) for each in found]
        print_table(("job", "instance", "state", "node", "pool"), rows)

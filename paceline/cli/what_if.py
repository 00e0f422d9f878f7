"""`what-if`."""

from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from paceline.cli.flags import pairs
from paceline.cli.output import json_option, print_json, print_table, progress, say
from paceline.cli.past import source_options, take_source
from paceline.cli.show import show_seconds, show_time
from paceline.cli.simulate import read_overrides
from paceline.cli.usage import seconds_title, show_used
from paceline.events.errors import InputError
from paceline.events.manifests.writing import stated_fields
from paceline.events.specs import ROOT_POOL, NodeSpec, PoolSpec, SettingsChange
from paceline.events.units import in_order
from paceline.files import read_documents, read_manifests
from paceline.simulator.scenario import Scenario, parse_scenario

if TYPE_CHECKING:
    from paceline.audit.what_if.compare import Comparison
    from paceline.audit.what_if.outcome import Outcome


@click.command("what-if")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Another setting. Repeatable.")
@click.option("-f", "--file", "files", multiple=True, metavar="FILE", help="Pool or Settings manifests. Repeatable.")
@click.option(
    "--add-nodes",
    "nodes",
    multiple=True,
    metavar="NODES",
    help="As in count=4,cpu=32,gpu=8,label.rack=r9, or a file that lists nodes as a scenario does. Repeatable.",
)
@source_options
@json_option
def what_if(
    assignments: tuple[str, ...], files: tuple[str, ...], nodes: tuple[str, ...], as_json: bool, **flags: Any
) -> None:
    """Run the recorded history again under other settings, pools or hardware, and compare each pool's lot."""
    changes = _read_changes(assignments, files, nodes)
    from paceline.audit.what_if.compare import History  # loads Numba

    history = History(changes)
    with progress("Reading the journal") as done:
        take_source(flags).read(lambda bus: history.read(bus, done))
    with progress("Simulating") as done:
        comparison = history.compare(done)
    (print_json if as_json else _print_comparison)(comparison)


def _read_changes(assignments: tuple[str, ...], files: tuple[str, ...], nodes: tuple[str, ...]) -> Scenario:
    settings, pools = SettingsChange(), dict[str, PoolSpec]()
    for manifest in (manifest for file in files for manifest in read_manifests(file)):
        if isinstance(manifest.spec, PoolSpec):
            pools[manifest.spec.name] = manifest.spec
        elif isinstance(manifest.spec, SettingsChange):
            settings = replace(settings, **dict(stated_fields(manifest.spec)))
        else:
            raise InputError(f"{manifest.place}: this is a job, and what-if takes only pools and settings.")
    added = [node for number, written in enumerate(nodes, 1) for node in _read_nodes(written, number)]
    settings = replace(settings, **dict(stated_fields(read_overrides(assignments))))
    return Scenario(settings=settings, pools=tuple(pools.values()), nodes=tuple(added))


def _read_nodes(written: str, number: int) -> list[NodeSpec]:
    if "=" not in written:
        scenarios = [document.parse(parse_scenario).nodes for document in read_documents(written)]
        if not any(scenarios):
            raise InputError(f"{written}: there is no node here. List them under `nodes`, as a scenario does.")
        return [node for listed in scenarios for node in listed]
    node: dict[str, Any] = {"name": f"added-{number}", "resources": {}, "labels": {}, "taints": {}}
    for key, value in pairs(written.split(","), "--add-nodes").items():
        kind, dot, rest = key.partition(".")
        if key in ("name", "count"):
            node[key] = int(value) if key == "count" and value.isascii() and value.isdigit() else value
        elif dot and kind in ("label", "taint"):
            node[f"{kind}s"][rest] = value
        else:
            node["resources"][key] = value
    if not node["resources"]:
        raise InputError(f"--add-nodes {written} names no resource. Add one, as in cpu=32.")
    try:
        return list(parse_scenario({"nodes": [node]}).nodes)
    except InputError as error:
        raise InputError(f"--add-nodes: {str(error).replace('nodes[0].', '', 1)}") from None


def _print_comparison(comparison: "Comparison") -> None:
    say(f"From {show_time(comparison.since)} to {show_time(comparison.until)}:\n")
    resources = in_order(name for each in comparison.pools for name in each.happened.used | each.would.used)
    rows = []
    for each in sorted(comparison.pools, key=lambda each: each.pool == ROOT_POOL):
        pool = "all" if each.pool == ROOT_POOL else each.pool
        rows += [(pool, "happened", *_cells(each.happened, resources)), (pool, "would", *_cells(each.would, resources))]
    titles = ("jobs", "unstarted", "succeeded", "mean-wait", "p95-wait", "mean-completion", "evictions")
    print_table(("pool", "history", *titles, *map(seconds_title, resources)), rows)
    if comparison.identical:
        say("\nThe two are identical: every run has the same node, devices, times and outcome.")
    say("\nAssumed:")
    for assumption in comparison.assumptions:
        say(f"  {assumption}")


def _cells(outcome: "Outcome", resources: list[str]) -> list[object]:
    times = map(show_seconds, (outcome.mean_wait, outcome.p95_wait, outcome.mean_completion))
    used = [show_used(name, outcome.used) for name in resources]
    return [outcome.jobs, outcome.never_started, outcome.succeeded, *times, outcome.evictions, *used]

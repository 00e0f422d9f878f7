"""`paceline import`."""

import sys
from pathlib import Path
from typing import Any, get_args

import click
import msgspec

from paceline.cli.output import json_option, tell
from paceline.events.limits import MAX_SCENARIO_NODES
from paceline.events.specs import Policy, PoolOrder
from paceline.files import dump_yaml
from paceline.importers import Options, import_files


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write here, not to stdout.")
@click.option("--order", type=click.Choice(get_args(PoolOrder)), help="The order of the pool's waiting jobs.")
@click.option("--processors", type=click.IntRange(1, MAX_SCENARIO_NODES), help="SWF: the machine's size.")
@click.option("--pack", type=int, metavar="SEED", help="Alibaba: fill the GPUs with shuffled pods that never end.")
@click.option("--policy", type=click.Choice(get_args(Policy)), help="Training: the pool's policy.")
@click.option("--nodes", type=click.IntRange(1, MAX_SCENARIO_NODES), help="Training: how many nodes there are.")
@click.option("--no-hints", is_flag=True, default=None, help="Training: the scheduler must learn work and speedup.")
@click.option("--cluster", metavar="ID", help="Philly: only the jobs of this virtual cluster.")
@json_option
def import_trace(files: tuple[str, ...], output: Path | None, as_json: bool, **options: Any) -> None:
    """Turn a trace into a scenario.

    Reads Alibaba's node and pod CSVs, an SWF log, a Pollux workload, an AFS trace or the Philly trace, gzipped or
    not. Writes YAML, or JSON with --json or to a file named *.json. What was dropped or changed is counted on stderr.
    """
    if output is not None and output.exists() and any(Path(file).exists() and output.samefile(file) for file in files):
        raise click.UsageError(f"{output} is an input too. Write to another file.")
    trace = import_files(files, Options(**options))
    if as_json or (output is not None and output.suffix == ".json"):
        data = msgspec.json.encode(trace.scenario) + b"\n"
    else:
        data = dump_yaml(trace.scenario).encode()
    if output is None:
        sys.stdout.buffer.write(data)
    else:
        output.write_bytes(data)
    nodes = sum(node.get("count", 1) for node in trace.scenario["nodes"])
    tell(f"Nodes imported: {nodes:,}")
    tell(f"Jobs imported: {len(trace.scenario['timeline']):,}")
    for note, count in trace.notes.items():
        tell(f"{note}: {count:,}")

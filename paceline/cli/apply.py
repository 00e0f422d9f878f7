"""`apply`: send manifests."""

import click

from paceline.cli.output import json_option
from paceline.cli.verdicts import report
from paceline.client import Client
from paceline.events.errors import InputError
from paceline.files import Manifest, read_manifests


@click.command()
@click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    metavar="FILE",
    help="A YAML or JSON file, a folder of them, or - for standard input. Repeatable.",
)
@click.argument("more_files", nargs=-1, metavar="[FILE]...")
@click.option("--owner", metavar="NAME", help="Whom the jobs are for. Default: the token's principal.")
@json_option
def apply(files: tuple[str, ...], more_files: tuple[str, ...], owner: str | None, as_json: bool) -> None:
    """Create or update the jobs, pools and settings in manifests, in order.

    Nothing is sent unless every file is valid. Returns once the journal holds each verdict.
    """
    if not (files or more_files):
        raise click.UsageError("Name a manifest with -f FILE, or -f - for standard input.")
    manifests = _read_all(files + more_files)
    verdicts = Client().send({"owner": owner, "apply": manifest.mapping} for manifest in manifests)
    report(verdicts, as_json, [manifest.place for manifest in manifests])


def _read_all(files: tuple[str, ...]) -> list[Manifest]:
    manifests: list[Manifest] = []
    errors = []
    for file in files:
        try:
            manifests += read_manifests(file)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(errors))
    return manifests

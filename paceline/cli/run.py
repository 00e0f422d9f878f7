"""`run`: a job that behaves like a local command."""

import os
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from paceline.cli import EXIT_NO
from paceline.cli.flags import pairs, resource_options, take_resources
from paceline.cli.job import describe
from paceline.cli.logs import numbered, without_notes
from paceline.cli.output import say, tell
from paceline.client import ApiError, Client, JobView, RejectedError
from paceline.events.errors import PacelineError
from paceline.events.manifests import parse_job
from paceline.server.folder import DataFolder, default_data_folder

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@click.option("--name", metavar="NAME", help="The job's name. Default: made from the command.")
@click.option("--pool", metavar="POOL", help="Default: /default.")
@click.option("--image", metavar="IMAGE", help="Run in a container. The command then defaults to the image's own.")
@resource_options
@click.option("--revocable", is_flag=True, help="Also run on what others hold but do not use, and give way at once.")
@click.option("-n", "--instances", type=int, metavar="N", help="How many copies to run.")
@click.option("--gang", is_flag=True, help="Start all instances together, or none.")
@click.option("--priority", type=int, metavar="N", help="Higher goes first, within the pool.")
@click.option("--retries", type=int, metavar="N", help="How often each instance may fail and run again.")
@click.option("--time-limit", metavar="TIME", help="Fail a run that takes longer, such as 2h.")
@click.option("--queue-timeout", metavar="TIME", help="Give up if not started by then; 0 is now or never.")
@click.option("-e", "--env", multiple=True, metavar="KEY=VALUE", help="A variable for the task. Repeatable.")
@click.option("--require", multiple=True, metavar="LABEL=VALUE", help="Only on nodes with this label. Repeatable.")
@click.option("--workdir", metavar="DIR", help="Default: this directory, if this machine is the only node.")
@click.option("-d", "--detach", is_flag=True, help="Print the job's name and return at once.")
def run(command: tuple[str, ...], detach: bool, **flags: Any) -> None:
    """Run a command as a job, stream its output, and exit with its code. Ctrl-C cancels the job.

    A single argument with spaces in it runs in sh. A resource that is not named is not asked for.
    """
    if not (command or flags["image"]):
        raise click.UsageError("Give a command after --, or an --image that has its own.")
    manifest = _manifest(command, flags)
    client = Client()
    if flags["name"]:
        _refuse_live_name(client, flags["name"])
    if not {"workdir", "image"} & manifest.keys() and _only_node_is_here(client):
        manifest["workdir"] = str(Path.cwd())
    if detach:
        say(client.apply(manifest).job or "")
    else:
        sys.exit(Foreground(client).run(manifest))


def _manifest(command: tuple[str, ...], flags: dict[str, Any]) -> dict[str, Any]:
    is_shell_line = len(command) == 1 and len(command[0].split()) > 1 and not os.access(command[0], os.X_OK)
    words = command[0].split() if is_shell_line else command or [flags["image"]]
    program = Path(words[0]).name
    required: dict[str, list[str]] = {}
    for pair in flags.pop("require"):
        for label, value in pairs([pair], "--require").items():
            required.setdefault(label, []).append(value)
    manifest = {
        "kind": "Job",
        "name": f"{re.sub('[^A-Za-z0-9]+', '-', program)[:32].strip('-') or 'run'}-{os.urandom(3).hex()}",
        "command": command[0] if is_shell_line else list(command) or None,
        "resources": take_resources(flags),
        "env": pairs(flags.pop("env"), "--env"),
        "require": required,
    }
    manifest |= {key: value for key, value in flags.items() if value is not None}
    parse_job(manifest)
    return manifest


def _refuse_live_name(client: Client, name: str) -> None:
    """Applying under a live job's name would update that job."""
    try:
        job = client.job(name)
    except ApiError as error:
        if error.code == "not_found":
            return
        raise
    if job.finished is None:
        raise PacelineError(f"A job named {name} is already {job.state}. Choose another --name, or cancel it first.")


def _only_node_is_here(client: Client) -> bool:
    if os.environ.get("PACELINE_URL") or not DataFolder(default_data_folder()).agent.is_dir():
        return False
    return client.status().nodes["ready"] <= 1


class Foreground:
    """Ties a job to this process: the first signal cancels it and waits for its end, and a second leaves."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._uid = ""
        self._signal = 0
        self._told_reason: str | None = None

    def run(self, manifest: dict[str, Any]) -> int:
        for number in _STOP_SIGNALS:
            # nohup asks that a hang-up change nothing.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        self._uid = self._client.apply(manifest).uid or ""
        if self._signal:
            self._cancel()
        try:
            self._stream(is_numbered=manifest.get("instances", 1) > 1)
        except BrokenPipeError:
            self._cancel()
            raise
        job = self._client.job(self._uid)
        if job.state == "succeeded":
            return 0
        tell(f"paceline: {describe(job)}")
        return 128 + self._signal if self._signal else job.exit_code or EXIT_NO

    def _stream(self, is_numbered: bool) -> None:
        pieces = without_notes(self._client.logs(self._uid, follow=True, on_wait=self._tell_why))
        for piece in numbered(pieces) if is_numbered else pieces:
            target = sys.stdout.buffer if piece.stream == "stdout" else sys.stderr.buffer
            target.write(piece.data)
            target.flush()

    def _tell_why(self, job: JobView) -> None:
        if job.reason and job.reason != self._told_reason:
            self._told_reason = job.reason
            tell(f"paceline: {job.name} waits: {job.reason}")

    def _on_signal(self, number: int, frame: object) -> None:
        if self._signal:
            sys.exit(128 + number)
        self._signal = number
        if self._uid:
            self._cancel()
            # Not through sys.stderr, which the interrupted code may be in the middle of writing to.
            os.write(sys.stderr.fileno(), b"paceline: cancelled. Waiting for it to stop; Ctrl-C again to leave.\n")

    def _cancel(self) -> None:
        with suppress(RejectedError):  # it has just ended
            self._client.cancel(self._uid)

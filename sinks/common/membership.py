"""Tells the workers of a training job who their peers are: in variables at their start, and in files from then on."""

import os
import shutil
from collections import Counter
from pathlib import Path

import msgspec
import structlog

from paceline.events.commands import Membership
from paceline.events.files import replacing
from paceline.events.limits import MAX_TRAINING_INSTANCES
from paceline.events.machine import host_and_port
from paceline.sinks.common.plan import Plan
from paceline.sinks.common.run_folders import folder_name, parse_folder_name

# These files must exist before the run starts, and the supervisor claims a run by making the run's own folder.
MEMBERS = "members"
MEMBERSHIP = "membership.json"
HOSTS = "hosts"
DISCOVER_HOSTS = "discover-hosts"

_DISCOVERY_SCRIPT = f'#!/bin/sh\nexec cat "${{0%/*}}/{HOSTS}"\n'.encode()
_TORCHRUN_RESTARTS = 100  # it spends one on every worker that leaves
# With torchrun's defaults a resize waits 30 s for more workers, and 15 s for one that has left.
_TORCHRUN_TIMING = "last_call_timeout=2,keep_alive_interval=1,keep_alive_max_attempt=5"

log = structlog.get_logger(__name__)


class MembershipFiles:
    """A folder for each training run. It is all the state there is, so the next agent carries on from it."""

    def __init__(self, agent_folder: Path) -> None:
        self._root = agent_folder / MEMBERS
        self.folders = {file.parent.name for file in self._root.glob(f"*/{MEMBERSHIP}")}  # named as runs' are

    def apply(self, plan: Plan, in_use: set[str]) -> None:
        """Call it before the plan's runs are started or stopped. A start may be a repeat, and so out of date."""
        cell = plan.applied.cell
        for run, start in plan.starts.items():
            if start.membership and (name := folder_name(cell, run)) not in self.folders:
                self.folders.add(name)
                self._write(name, run, start.membership)
        for membership in plan.memberships.values():
            for run in membership.runs:
                if (name := folder_name(cell, run)) in self.folders:
                    self._write(name, run, membership)
        for name in self.folders - in_use:
            self.folders.remove(name)
            shutil.rmtree(self._root / name, ignore_errors=True)

    def _write(self, name: str, run: int, membership: Membership) -> None:
        folder = self._root / name
        try:
            for level in (self._root, folder):
                level.mkdir(exist_ok=True)
                level.chmod(0o755)  # whatever the umask, since a task may run as another user
            for file, content in membership_files(membership, run).items():
                with replacing(folder / file, 0o600, sync=False) as stream:
                    os.fchmod(stream.fileno(), 0o755 if file == DISCOVER_HOSTS else 0o644)
                    stream.write(content)
        except OSError as error:
            log.error("cannot tell a training run of its peers", folder=str(folder), error=str(error))


def membership_files(membership: Membership, run: int) -> dict[str, bytes]:
    return {
        HOSTS: horovod_hosts(membership).encode(),
        DISCOVER_HOSTS: _DISCOVERY_SCRIPT,
        MEMBERSHIP: msgspec.json.encode(_document(membership, run)) + b"\n",
    }


def training_variables(membership: Membership, run_folder: Path) -> dict[str, str]:
    """Each worker sees only its own GPUs, so to the frameworks it is a machine of its own, with local rank 0."""
    files = run_folder.parents[1] / MEMBERS / run_folder.name
    rank = membership.runs.index(parse_folder_name(run_folder.name)[1])
    host = rank if membership.rendezvous is None else membership.runs.index(membership.rendezvous)
    return {
        "PACELINE_MEMBERSHIP": str(files / MEMBERSHIP),
        "PACELINE_DISCOVER_HOSTS": str(files / DISCOVER_HOSTS),
        "PACELINE_PORT": str(membership.ports[rank]),
        "RANK": str(rank),
        "WORLD_SIZE": str(membership.size),
        "LOCAL_RANK": "0",
        "LOCAL_WORLD_SIZE": "1",
        "MASTER_ADDR": membership.addresses[0],
        "MASTER_PORT": str(membership.ports[0]),
        # The scheduler keeps the job in its range, which may change while torchrun runs.
        "PET_NNODES": f"1:{MAX_TRAINING_INSTANCES}",
        "PET_RDZV_BACKEND": "c10d",
        "PET_RDZV_ID": membership.uid,
        "PET_RDZV_ENDPOINT": host_and_port(membership.addresses[host], membership.ports[host]),
        "PET_RDZV_CONF": f"is_host={int(host == rank)},{_TORCHRUN_TIMING}",
        "PET_LOCAL_ADDR": membership.addresses[rank],
        "PET_MAX_RESTARTS": str(_TORCHRUN_RESTARTS),
        # A shared store outlives a resize, and newcomers are not told where it is.
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
    }


def horovod_hosts(membership: Membership) -> str:
    slots = Counter(membership.addresses[: membership.size])
    return "".join(f"{address}:{count}\n" for address, count in slots.items())


def _document(membership: Membership, run: int) -> dict[str, object]:
    columns = zip(membership.runs, membership.nodes, membership.addresses, membership.ports, strict=True)
    peers = [dict(zip(("run", "node", "address", "port"), row, strict=True)) for row in columns]
    rank = membership.runs.index(run)
    return {
        "uid": membership.uid,
        "generation": membership.generation,
        "run": run,
        "rank": rank if rank < membership.size else None,
        "min_size": membership.min_size,
        "max_size": membership.max_size,
        "finished": membership.finished,
        "members": peers[: membership.size],
        "leaving": peers[membership.size :],
    }

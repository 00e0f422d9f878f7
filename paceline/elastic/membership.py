"""The job's members, as the scheduler has decided them, read from the file that the agent keeps up to date."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from paceline.events.errors import PacelineError


@dataclass(frozen=True)
class Peer:
    run: int
    address: str
    port: int


@dataclass(frozen=True)
class Membership:
    """`members` are oldest first. `leaving` have been told to stop, and may still be saving the state."""

    uid: str
    run: int  # this worker's
    min_size: int
    finished: bool
    members: tuple[Peer, ...]
    leaving: tuple[Peer, ...] = ()

    def find(self, run: int) -> Peer | None:
        return next((peer for peer in self.members + self.leaving if peer.run == run), None)

    def includes(self, run: int) -> bool:
        return any(peer.run == run for peer in self.members)


ALONE = Membership(uid="", run=0, min_size=1, finished=False, members=(Peer(0, "127.0.0.1", 0),))


class MembershipFile:
    """Outside a training job there is no file, and the worker is alone."""

    def __init__(self) -> None:
        self._path = os.environ.get("PACELINE_MEMBERSHIP")
        if not self._path and os.environ.get("WORLD_SIZE", "1") != "1":
            raise PacelineError(
                "WORLD_SIZE is set, but PACELINE_MEMBERSHIP is not, so each worker would train alone. "
                "Give the job `type: training`, and start the script without torchrun."
            )
        try:
            self._latest = _parse(Path(self._path)) if self._path else ALONE
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise PacelineError(f"Cannot read the membership file {self._path}: {error!r}.") from error

    def read(self) -> Membership:
        """The agent removes the file once the scheduler has marked this run lost, which counts as a stop."""
        if self._path:
            try:
                self._latest = _parse(Path(self._path))
            except FileNotFoundError:
                last = self._latest
                return Membership(last.uid, last.run, last.min_size, last.finished, members=())
        return self._latest


def _parse(path: Path) -> Membership:
    document = json.loads(path.read_bytes())
    members, leaving = (
        tuple(Peer(each["run"], each["address"], each["port"]) for each in document[key])
        for key in ("members", "leaving")
    )
    return Membership(document["uid"], document["run"], document["min_size"], document["finished"], members, leaving)

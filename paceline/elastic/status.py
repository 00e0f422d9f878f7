"""Each worker serves its status on its own port, from when it is ready to train, and reads the others' there."""

import contextlib
import json
import socket
import threading
from dataclasses import asdict, dataclass
from typing import Literal

from paceline.elastic.membership import Peer
from paceline.events.errors import PacelineError

NO_STATE = -1
_ANSWER_TIMEOUT = 1.0
_MAX_ANSWER = 1 << 20


@dataclass(frozen=True)
class Lineup:
    """A group, proposed or formed. `runs` are in order of rank, and the first is the one that proposed it."""

    id: str
    runs: list[int]
    source: int | None  # the rank that sends its state; None if all have the same
    port: int = 0  # of the group's store, once it is formed


@dataclass(frozen=True)
class Status:
    """`absent` and `silent` are what others conclude: that nothing listens on its port, or that they cannot tell."""

    phase: Literal["waiting", "training", "leaving", "absent", "silent"]
    steps: int = NO_STATE
    lineup: Lineup | None = None

    @property
    def is_gone(self) -> bool:
        return self.phase in ("leaving", "absent")

    def is_in(self, lineup: Lineup) -> bool:
        return self.lineup is not None and self.lineup.id == lineup.id


class StatusServer:
    """Assign to `status` to publish it."""

    def __init__(self, uid: str, me: Peer) -> None:
        self.status = Status("waiting")
        self._name = [uid, me.run]
        self._server = listen(me.address, me.port)
        self._closed = False
        threading.Thread(target=self._serve, name="paceline-status", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with contextlib.suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)  # which, unlike close, also ends it for forked data loaders
        self._server.close()

    def _serve(self) -> None:
        while not self._closed:
            with contextlib.suppress(OSError), self._server.accept()[0] as caller:
                caller.settimeout(_ANSWER_TIMEOUT)
                caller.sendall(json.dumps({"name": self._name, **asdict(self.status)}).encode() + b"\n")


def listen(address: str, port: int) -> socket.socket:
    try:
        return socket.create_server((address, port), family=socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError as error:
        raise PacelineError(
            f"This worker cannot listen on port {port} of its node's address, {address}: {error.strerror}."
        ) from error


def ask(uid: str, peer: Peer) -> Status:
    try:
        with socket.create_connection((peer.address, peer.port), _ANSWER_TIMEOUT) as link, link.makefile("rb") as file:
            line = file.readline(_MAX_ANSWER)
    except ConnectionRefusedError:
        return Status("absent")
    except OSError:
        return Status("silent")
    try:
        answer = json.loads(line)
        if answer["name"] == [uid, peer.run]:
            return Status(answer["phase"], answer["steps"], answer["lineup"] and Lineup(**answer["lineup"]))
    except (ValueError, LookupError, TypeError):
        pass
    return Status("absent" if line else "silent")  # another program has its port

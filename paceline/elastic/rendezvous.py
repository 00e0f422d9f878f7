"""How the workers that are ready agree on a group.

The oldest of them proposes a lineup, the others show that they accept it, and then it starts.
A member whose port is closed is still loading, or dead, and the group forms without it. One that
does not answer may be training behind a broken link, so all wait until the scheduler marks it lost.
"""

import dataclasses
import socket
import uuid
from dataclasses import dataclass

from paceline.elastic.membership import Membership, Peer
from paceline.elastic.status import NO_STATE, Lineup, Status, StatusServer, ask, listen


@dataclass(frozen=True)
class Agreement:
    lineup: Lineup
    rank: int
    address: str  # of the group's store
    listener: socket.socket | None = None  # for the store, if this worker is to serve it


class Rendezvous:
    """One worker's part in forming one group. Call `advance` until that gives an agreement."""

    def __init__(self, server: StatusServer, steps: int) -> None:
        self.waits_for = ""  # in words
        self._server, self._steps = server, steps
        self._accepted: Lineup | None = None
        self._proposed: Lineup | None = None
        self._show(None)

    @property
    def has_promised(self) -> bool:
        """Whether a group may be counting on this worker, which therefore must not leave yet."""
        return self._accepted is not None

    def advance(self, membership: Membership) -> Agreement | None:
        if self._accepted:
            return self._keep_promise(self._accepted, membership)
        for peer in membership.members:
            if peer.run == membership.run:
                return self._lead(peer, membership)
            if not (status := ask(membership.uid, peer)).is_gone:
                self._follow(peer, status, membership.run)
                break
        return None

    def _show(self, lineup: Lineup | None) -> None:
        self._server.status = Status("waiting", self._steps, lineup)

    def _follow(self, leader: Peer, status: Status, me: int) -> None:
        self.waits_for = f"run {leader.run}, which is {status.phase}"
        lineup = status.lineup
        invited = status.phase == "waiting" and lineup and lineup.runs[0] == leader.run and me in lineup.runs
        self._accepted, self._proposed = lineup if invited else None, None
        self._show(self._accepted)

    def _keep_promise(self, lineup: Lineup, membership: Membership) -> Agreement | None:
        leader = membership.find(lineup.runs[0])
        status = ask(membership.uid, leader) if leader else Status("absent")
        if leader and status.lineup and status.is_in(lineup):
            if status.phase == "training":
                return self._start(Agreement(status.lineup, lineup.runs.index(membership.run), leader.address))
        elif status.phase != "silent":
            self._accepted = None
            self._show(None)
        return None

    def _lead(self, me: Peer, membership: Membership) -> Agreement | None:
        statuses = {
            peer.run: self._server.status if peer == me else ask(membership.uid, peer) for peer in membership.members
        }
        ready = {run: status for run, status in statuses.items() if not status.is_gone}
        if hindrance := _hindrance(ready, statuses, membership):
            self.waits_for, self._proposed = hindrance, None
            self._show(None)
            return None
        runs, source = list(ready), _source([status.steps for status in ready.values()])
        lineup = self._proposed
        if lineup is None or (lineup.runs, lineup.source) != (runs, source):
            self._proposed = lineup = Lineup(uuid.uuid4().hex, runs, source)
            self._show(lineup)
        if unsure := [run for run in runs[1:] if not ready[run].is_in(lineup)]:
            self.waits_for = f"run {unsure[0]} to accept the group"
            return None
        listener = listen(me.address, 0)
        return self._start(
            Agreement(dataclasses.replace(lineup, port=listener.getsockname()[1]), 0, me.address, listener)
        )

    def _start(self, agreement: Agreement) -> Agreement:
        self._server.status = Status("training", self._steps, agreement.lineup)
        return agreement


def _hindrance(ready: dict[int, Status], statuses: dict[int, Status], membership: Membership) -> str:
    for run, status in ready.items():
        if status.phase != "waiting":
            return f"run {run}, which is {status.phase}"
    if next(iter(ready)) != membership.run:
        return "an older worker to lead"
    if len(ready) < membership.min_size:
        return f"{membership.min_size} workers, of which {len(ready)} are ready"
    if all(status.steps == NO_STATE for status in ready.values()):
        # The state will come from the checkpoint, so those that may be writing it must be done.
        for run, status in (statuses | {peer.run: ask(membership.uid, peer) for peer in membership.leaving}).items():
            if run not in ready and status.phase != "absent":
                return f"run {run} to leave"
    return ""


def _source(steps: list[int]) -> int | None:
    """When a worker dies in a step, some of the others may still have completed it."""
    return None if NO_STATE < min(steps) == max(steps) else steps.index(max(steps))

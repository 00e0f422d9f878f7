"""Watches, beside the training loop, for a reason to form the group anew."""

import threading

from paceline.elastic.membership import MembershipFile
from paceline.elastic.status import Lineup, ask

_POLL = 0.1


class GroupMonitor:
    """Rank 0 watches every worker, and the others only rank 0, so the traffic grows no faster than the group."""

    def __init__(self, membership: MembershipFile, lineup: Lineup, rank: int) -> None:
        self.must_regroup = False
        self._membership, self._lineup, self._rank = membership, lineup, rank
        self._closed = threading.Event()
        if rank == 0:
            threading.Thread(target=self._watch, name="paceline-monitor", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def group_is_broken(self) -> bool:
        """For a collective that takes long. A machine that dies closes no connection, so it would never fail."""
        membership, lineup = self._membership.read(), self._lineup
        peers = [peer for peer in map(membership.find, lineup.runs) if peer]
        if len(peers) < len(lineup.runs):
            return True
        statuses = (ask(membership.uid, peer) for peer in (peers[:1] if self._rank else peers[1:]))
        return any(status.phase != "silent" and not status.is_in(lineup) for status in statuses)

    def _watch(self) -> None:
        while not self.must_regroup and not self._closed.wait(_POLL):
            membership = self._membership.read()
            outsiders = (peer for peer in membership.members if peer.run not in self._lineup.runs)
            ready = sum(ask(membership.uid, peer).phase in ("waiting", "training") for peer in outsiders)
            # Under a minimum that has risen, a new group would have to wait for those that are still loading.
            can_grow = ready >= max(1, membership.min_size - len(self._lineup.runs))
            self.must_regroup = can_grow or membership.finished or not all(map(membership.find, self._lineup.runs))

"""Works out each pool's entitlement from what it runs and what it could start."""

from collections import defaultdict
from heapq import merge
from itertools import islice

import numpy as np

from paceline.processors.core.queue import Lane
from paceline.processors.core.share_kernels import PROMISED
from paceline.processors.core.tables import Floats
from paceline.processors.core.world import World


class Entitler:
    def __init__(self, world: World) -> None:
        self._world = world
        self._version = 0
        self._could_start: dict[int, Floats] = {}

    def entitle(self) -> None:
        world = self._world
        if self._version == world.version:
            return
        self._version, ledger = world.version, world.ledger
        self._could_start = {
            pool: amounts
            for pool, amounts in self._could_start.items()
            if pool in world.queue.of_pool and ledger.capping(ledger.names[pool])
        }
        for scope in sorted(world.unweighed & world.state.pools.keys()):
            for pool in np.flatnonzero(ledger.below(scope)).tolist():
                if pool in world.queue.of_pool:
                    self._could_start[pool] = self._within_caps(pool)
        world.unweighed.clear()
        ledger.entitle(self._could_start)

    def _within_caps(self, pool: int) -> Floats:
        """What waits in a pool, less what its limits per owner and on running jobs hold back."""
        ledger, lanes = self._world.ledger, self._world.queue.of_pool[pool].values()
        capping = ledger.capping(ledger.names[pool])
        openings = [
            spec.max_running_jobs - ledger.running_jobs[spec.name]
            for spec in capping
            if spec.max_running_jobs is not None
        ]
        by_owner: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(ledger.book.shape[2]))
        unstarted: list[Lane] = []
        for lane in lanes:
            if openings and not self._world.accounts[lane.first.job.id].active:
                unstarted.append(lane)
            else:
                by_owner[lane.first.job.owner] += lane.want
        in_line = merge(*unstarted, key=lambda ticket: (-ticket.ask.job.spec.priority, ticket.by_order))
        for ticket in islice(in_line, max(0, min(openings, default=0))):
            by_owner[ticket.ask.job.owner] += ticket.want
        amounts: Floats = ledger.book[pool, PROMISED].copy()
        for owner, want in by_owner.items():
            allowances = [ledger.owner_allowance(spec, owner) for spec in capping if spec.user_limit]
            amounts += np.maximum(0, np.min([want, *allowances], axis=0))
        return amounts

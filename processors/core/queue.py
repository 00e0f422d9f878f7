"""Waiting jobs, in lanes. The jobs of a lane are so alike that if one cannot start, neither can the rest."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from paceline.processors.core.asks import Ask, total
from paceline.processors.core.lane_kernels import LANE, LIVE, OWNER_AT_LIMIT, UNUSED, Lanes, place_in_line, wake_lanes
from paceline.processors.core.ledger import Ledger
from paceline.processors.core.tables import MANY, NEVER, NOBODY, Floats, grown

SortKey = tuple[float, int, int]  # what is sorted by, then the job and its group


class Ticket:
    """An ask's place in its lane. It keeps the keys that it was filed under, as the job itself changes."""

    __slots__ = ("ask", "by_age", "by_limit", "by_order", "lane", "want")

    def __init__(self, ask: Ask, key: float, want: Floats) -> None:
        job, group, limit = ask.job, ask.parts[0].group, ask.job.spec.time_limit
        self.ask, self.want = ask, want
        self.by_order: SortKey = (key, job.id, group)
        self.by_limit: SortKey = (NEVER if limit is None else limit, job.id, group)
        self.by_age: SortKey = (job.waiting_since, job.id, group)
        self.lane: Lane


class Lane:
    __slots__ = ("by_age", "by_limit", "by_order", "index", "key", "pool", "tickets", "want")

    def __init__(self, index: int, key: Hashable, pool: int, want: Floats) -> None:
        self.index, self.key, self.pool, self.want = index, key, pool, want
        self.tickets: dict[tuple[int, int], Ticket] = {}
        self.by_order: list[SortKey] = []
        self.by_limit: list[SortKey] = []
        self.by_age: list[SortKey] = []

    @property
    def first(self) -> Ask:
        return self.tickets[self.by_order[0][1:]].ask

    @property
    def shortest(self) -> Ask:
        return self.tickets[self.by_limit[0][1:]].ask

    @property
    def oldest(self) -> Ask:
        return self.tickets[self.by_age[0][1:]].ask

    def __iter__(self) -> Iterator[Ticket]:
        return (self.tickets[entry[1:]] for entry in self.by_order)

    def fronts(self) -> tuple[float, int, float, float]:
        return *self.by_order[0][:2], self.by_limit[0][0], self.by_age[0][0]


class Queue:
    def __init__(self, ledger: Ledger, width: int) -> None:
        self._ledger = ledger
        self._rows = Lanes(
            np.zeros(0, LANE), np.zeros((0, width), np.int64), np.zeros((0, width), np.int64), np.zeros(1)
        )
        self.table = self._rows
        self.lanes: dict[int, Lane] = {}
        self.of_pool: defaultdict[int, dict[int, Lane]] = defaultdict(dict)  # only pools where something waits
        self.owners: dict[tuple[str, str], int] = {}  # rows of `owner_use`, by pool and owner; row 0 is nobody's
        self._by_key: dict[Hashable, Lane] = {}
        self._spare: list[int] = []

    def row(self, lane: Lane) -> Any:
        return self.table.lanes[lane.index]

    def add(self, ticket: Ticket, key: Hashable, pool: int, bit: int, owner: int) -> None:
        lane = self._by_key.get(key)
        before = lane.fronts() if lane else None
        ticket.lane = lane = lane or self._open(ticket, key, pool, bit, owner)
        lane.tickets[ticket.by_order[1:]] = ticket
        lane.want += ticket.want
        insort(lane.by_order, ticket.by_order)
        insort(lane.by_limit, ticket.by_limit)
        insort(lane.by_age, ticket.by_age)
        if lane.fronts() != before:
            self._publish(lane)
            self.retry(lane)

    def replace(self, old: Ticket, new: Ticket, key: Hashable) -> bool:
        """Let a ticket take another's place if nothing but its size differs."""
        lane = old.lane
        if (lane.key, old.by_order, old.by_limit, old.by_age) != (key, new.by_order, new.by_limit, new.by_age):
            return False
        new.lane, lane.tickets[new.by_order[1:]] = lane, new
        lane.want += new.want - old.want
        return True

    def remove(self, ticket: Ticket) -> None:
        lane = ticket.lane
        del lane.tickets[ticket.by_order[1:]]
        if not lane.tickets:
            self._close(lane)
            return
        before = lane.fronts()
        lane.want -= ticket.want
        del lane.by_order[bisect_left(lane.by_order, ticket.by_order)]
        del lane.by_limit[bisect_left(lane.by_limit, ticket.by_limit)]
        del lane.by_age[bisect_left(lane.by_age, ticket.by_age)]
        if lane.fronts() != before:
            self._publish(lane)

    def retry(self, lane: Lane) -> None:
        """Forget what was known of the lane's room."""
        row = self.row(lane)
        row["status"], row["room"] = LIVE, MANY

    def wake(self) -> None:
        wake_lanes(self.table.lanes)

    def uncap(self, scope: str) -> None:
        """Use dropped in a pool that limits owners or running jobs."""
        lanes = self.table.lanes
        capped = np.flatnonzero(lanes["status"] >= OWNER_AT_LIMIT)
        if len(capped):
            capped = capped[self._ledger.below(scope)[lanes["pool"][capped]]]
            lanes["status"][capped], lanes["room"][capped] = LIVE, MANY

    def owner_row(self, pool: str, owner: str) -> int:
        if (pool, owner) not in self.owners:
            row = self.owners[pool, owner] = len(self.owners) + 1
            self._rows = self._rows._replace(owner_use=grown(self._rows.owner_use, row + 1))
            self.table = self.table._replace(owner_use=self._rows.owner_use)
        return self.owners[pool, owner]

    def _open(self, ticket: Ticket, key: Hashable, pool: int, bit: int, owner: int) -> Lane:
        index = self._spare.pop() if self._spare else self._add_row()
        lane = self.lanes[index] = self._by_key[key] = Lane(index, key, pool, np.zeros_like(ticket.want))
        if pool not in self.of_pool:
            self._ledger.take_turn(pool)
        self.of_pool[pool][index] = lane
        ask, table = ticket.ask, self.table
        spec, least = ask.job.spec, ask.least
        table.lanes[index] = 0
        row = table.lanes[index]
        row["pool"], row["firm"], row["priority"] = pool, not spec.preemptible, spec.priority
        row["bit"], row["owner"], row["size"] = bit, owner, sum(part.size for part in least)
        if ask.restarting:  # the room and quota that its own runs still take would hide it
            table.smallest[index] = table.amounts[index] = 0
        else:
            table.smallest[index] = least[0].need if len(least) == 1 else np.min([p.need for p in least], axis=0)
            table.amounts[index] = total(least)
        return lane

    def _add_row(self) -> int:
        count = len(self.table.lanes) + 1
        lanes, smallest, amounts = (grown(array, count) for array in self._rows[:3])
        self._rows = Lanes(lanes, smallest, amounts, self._rows.owner_use)
        self.table = self._rows._replace(lanes=lanes[:count])
        return count - 1

    def _close(self, lane: Lane) -> None:
        row = self.row(lane)
        row["status"] = row["told"] = UNUSED
        del self.lanes[lane.index], self._by_key[lane.key], self.of_pool[lane.pool][lane.index]
        if not self.of_pool[lane.pool]:
            del self.of_pool[lane.pool]
        self._spare.append(lane.index)
        self._review_hold(lane)

    def _publish(self, lane: Lane) -> None:
        row = self.row(lane)
        row["key"], row["job"], row["shortest"], row["since"] = lane.fronts()
        row["tried"] = 0
        self._review_hold(lane)

    def is_ahead(self, lane: Lane) -> bool:
        """Whether the lane need not mind its own pool's hold."""
        holder, table = self._ledger.pools["holder_lane"][lane.pool], self.table
        return holder in (NOBODY, lane.index) or place_in_line(table, lane.index) < place_in_line(table, holder)

    def _review_hold(self, lane: Lane) -> None:
        if self.is_ahead(lane):
            self._ledger.review_holds(lane.pool)

"""Files a job's waiting instances in the queue, and says how much of them counts as demand."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from paceline.processors.core.accounts import Account
from paceline.processors.core.asks import Ask, Part, starts_whole, total, waiting_parts
from paceline.processors.core.fitting import Fitter
from paceline.processors.core.fleet import Fleet
from paceline.processors.core.ledger import Ledger
from paceline.processors.core.order import order_key, recent_share
from paceline.processors.core.queue import Queue, Ticket
from paceline.processors.core.reach import Reach
from paceline.processors.core.tables import Floats
from paceline.processors.core.training.sizes import size_range
from paceline.projections.state import State


class Filing:
    def __init__(self, state: State, fleet: Fleet, ledger: Ledger, fitter: Fitter) -> None:
        self._state, self._fleet, self._ledger, self._fitter = state, fleet, ledger, fitter
        self.queue = Queue(ledger, len(fleet.columns))
        self.reach = Reach(fitter)

    def file(self, account: Account) -> Floats:
        """Replace the job's tickets. Gives the amounts that wait and could start."""
        job, old = account.job, {ticket.by_order[2]: ticket for ticket in account.tickets}
        account.tickets, account.reach_keys = [], []
        parts = [] if job.spec.revocable else waiting_parts(self._state, job, self._fleet.columns)
        waiting = np.zeros(len(self._fleet.columns))
        if not (parts or old or job.pace):
            return waiting
        promised = Counter(job.promise.groups) if job.promise else {}
        asks = [Ask(job, tuple(parts), True)] if parts and starts_whole(job) else [Ask(job, (p,), False) for p in parts]
        for ask in asks:
            want = self._want(account, ask)
            if want is None:
                continue
            waiting += want
            size = ask.parts[0].size - promised.get(ask.parts[0].group, 0)
            if size > 0:
                ask.parts = (ask.parts[0]._replace(size=size), *ask.parts[1:]) if promised else ask.parts
                self._enqueue(account, ask, want, old.pop(ask.parts[0].group, None))
        for ticket in old.values():
            self.queue.remove(ticket)
        return self._training_want(account) if job.pace else waiting

    def withdraw(self, account: Account) -> None:
        for ticket in account.tickets:
            self.queue.remove(ticket)
        account.tickets = []

    def weigh_owner(self, pool: str, owner: str) -> int:
        """Bring an owner's recent use up to date, and give its row."""
        row, use = self.queue.owner_row(pool, owner), self._state.pools[pool].recent_use.get(owner)
        self.queue.table.owner_use[row] = recent_share(use, self._fleet, self._state.cell.time)
        return row

    def _want(self, account: Account, ask: Ask) -> Floats | None:
        job, part = ask.job, ask.parts[0]
        if ask.whole:
            reach, key = self.reach.measure(job, ask.parts, True)
            amounts = total(ask.parts).astype(float)
            if ask.restarting:  # its members that are stopping still count as use
                amounts *= 1 - len(job.runs) / max(job.instances, len(job.runs))
        else:
            first, last = job.span(part.group)
            reach, key = self.reach.measure(job, (Part(part.group, part.need, last - first),), False)
            amounts = part.need * float(max(1, min(part.size, reach - account.running(part.group))))
        account.reach_keys.append(key)
        return np.floor(amounts) if reach else None

    def _training_want(self, account: Account) -> Floats:
        """A training job could use its largest size, whatever its pool's policy gives it now."""
        job = account.job
        need, (least, most) = self._fleet.columns.vector(job.spec.groups[0].resources), size_range(self._state, job)
        account.reach, key = self.reach.measure(job, (Part(0, need, max(most, 1)),), False)
        account.reach_keys.append(key)
        more = max(0, min(most, account.reach) - len(job.runs)) if account.reach >= least else 0
        return need.astype(np.float64) * more

    def _enqueue(self, account: Account, ask: Ask, want: Floats, old: Ticket | None) -> None:
        job, spec = ask.job, ask.job.spec
        order, selector = self._state.pools[spec.pool].spec.order, self._fitter.selector(job)
        ticket, key = Ticket(ask, order_key(order, ask, self._state.cell.time), want), self._lane_key(ask)
        owner = self.weigh_owner(spec.pool, job.owner) if order == "fair" else 0
        if not (old and self.queue.replace(old, ticket, key)):
            if old:
                self.queue.remove(old)
            self.queue.add(ticket, key, self._ledger.index[spec.pool], self._fleet.labels.bit(selector), owner)
        if not self._fitter.is_plain(job):
            self.queue.retry(ticket.lane)
        account.tickets.append(ticket)

    def _lane_key(self, ask: Ask) -> Hashable:
        job, spec, part = ask.job, ask.job.spec, ask.parts[0]
        if len(ask.parts) > 1 or ask.restarting or not self._fitter.is_plain(job):
            return job.id, job.version, job.instances, part.group, ask.restarting
        key = (
            spec.pool,
            spec.priority,
            spec.preemptible,
            spec.type,
            self._fitter.selector(job),
            part.need.tobytes(),
            ask.whole and part.size,
        )
        if self._ledger.capping(spec.pool) or self._state.pools[spec.pool].spec.order == "fair":
            return key, job.owner, bool(job.runs or job.promise)
        return key

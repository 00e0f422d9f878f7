"""The grounds on which one job may evict another."""

from typing import NamedTuple

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import CORE, DEVICE
from paceline.events.units import show_amount, show_duration
from paceline.processors.core.claim_kernels import Grounds
from paceline.processors.core.ledger import Ledger
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.tables import CPU, GPU, ROUNDING, Floats, Ints
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run

REVOCABLE_RUN, ELASTIC_RUN, ORDINARY_RUN = range(3)


class Victim(NamedTuple):
    """One run, or all of a gang's. `cost` orders victims: cheapest to evict first."""

    job: Job
    runs: tuple[Run, ...]
    amounts: Ints
    cost: tuple[int, int, int, int]  # kind, priority, tasks, work lost
    budget: int | None  # how many more of its job's runs may go, if that is bounded


def whole_entitlements(ledger: Ledger) -> Floats:
    entitled = np.floor(ledger.shares.entitled + ROUNDING)
    entitled[:, CPU] -= entitled[:, CPU] % CORE
    entitled[:, GPU] -= entitled[:, GPU] % DEVICE
    return entitled


def measure_grounds(ledger: Ledger, entitled: Floats) -> Grounds:
    standing, reserved = ledger.standing(future=True), ledger.shares.reserved
    # Rounding down must not let a share take what is reserved, or the two claims would answer each other for ever.
    kept = np.maximum(entitled, np.minimum(reserved, ledger.shares.entitled) - ROUNDING)
    return Grounds(
        standing.owed + ROUNDING, entitled - standing.use, standing.use - reserved - ROUNDING, standing.use - kept
    )


class Case:
    """One claimant's standing against others, for the amounts that it still has to find room for."""

    def __init__(self, world: World, job: Job, amounts: Ints, entitled: Floats, ripe: bool) -> None:
        self._ripe = ripe  # until then, only revocable work makes way
        self._world, self._job, self._amounts, self._entitled = world, job, amounts.tolist(), entitled
        self._ledger = world.ledger
        self.grounds = measure_grounds(world.ledger, entitled)
        self._use = world.ledger.standing(future=True).use.copy()
        self._lineage = lineage(job.spec.pool)

    def rules(self, victim: Victim, lacking: list[int], taken: list[Victim]) -> dict[int, str] | None:
        """The rule that lets it evict this victim for each lacking resource, beside those `taken`; or None."""
        pool = victim.job.spec.pool
        if victim.budget is not None and victim.budget <= sum(other.job is victim.job for other in taken):
            return None
        if victim.cost[0] == REVOCABLE_RUN:
            return dict.fromkeys(lacking, "revocable")
        if not self._ripe:
            return None
        if self._job.spec.type == "daemon":
            return dict.fromkeys(lacking, "daemon")
        if pool == self._job.spec.pool:
            if victim.job.pace and self._job.pace:  # between these, the pool's policy decides
                return None
            return dict.fromkeys(lacking, "priority") if victim.job.spec.priority < self._job.spec.priority else None
        rules = {}
        for column in lacking:
            if self._by_reservation(victim, column, taken):
                rules[column] = "reservation"
            elif self._by_entitlement(victim, column, taken):
                rules[column] = "entitlement"
            else:
                return None
        return rules

    def reason(self, victim: Victim, rules: dict[int, str]) -> Reason:
        job, names, index = self._job, self._world.fleet.columns.names, self._ledger.index
        waited = self._world.now - job.waiting_since
        numbers, clauses = {"waited": waited}, []
        rule = max(rules.values())
        if rule in ("revocable", "daemon"):
            why = "revocable work makes way at once" if rule == "revocable" else "a daemon is placed before all else"
            needs = {f"claimant.need.{names[column]}": self._amounts[column] for column in rules}
            return Reason(rule, f"evicted for {job.name}: {why}", needs, job.uid)
        if rule == "priority":
            numbers |= {"claimant.priority": job.spec.priority, "victim.priority": victim.job.spec.priority}
            numbers |= {f"claimant.need.{names[column]}": self._amounts[column] for column in rules}
            clauses.append(f"its priority {job.spec.priority} is above {victim.job.spec.priority} in {job.spec.pool}")
        for column, each in rules.items() if rule != "priority" else ():
            resource, bounds = names[column], self._ledger.shares.reserved if each == "reservation" else self._entitled
            claimant = self._owed_pool(victim, column) if each == "reservation" else job.spec.pool
            numbers[f"claimant.need.{resource}"] = self._amounts[column]
            for side, pool in (("claimant", claimant or job.spec.pool), ("victim", victim.job.spec.pool)):
                use, bound = int(self._use[index[pool], column]), int(bounds[index[pool], column] + ROUNDING)
                numbers |= {f"{side}.use.{resource}": use, f"{side}.{each}.{resource}": bound}
                used, promised = show_amount(resource, use), show_amount(resource, bound)
                clauses.append(f"{pool} used {used} {resource} against its {each} of {promised}")
        text = f"evicted for {job.name}, which had waited {show_duration(waited)}: {'; '.join(clauses)}"
        return Reason(rule, text, numbers, job.uid)

    def _owed_pool(self, victim: Victim, column: int) -> str | None:
        """The claimant's pool, or one above it and not above the victim's, that stays within its reservation."""
        shared, index = lineage(victim.job.spec.pool), self._ledger.index
        for name in self._lineage:
            if name not in shared and self._amounts[column] <= -self.grounds.over_reserved[index[name], column]:
                return name
        return None

    def _by_reservation(self, victim: Victim, column: int, taken: list[Victim]) -> bool:
        if self._owed_pool(victim, column) is None:
            return False
        return not victim.amounts[column] or all(
            self.grounds.over_reserved[self._ledger.index[name], column] > _loss(name, column, taken)
            for name in lineage(victim.job.spec.pool)
            if name not in self._lineage
        )

    def _by_entitlement(self, victim: Victim, column: int, taken: list[Victim]) -> bool:
        index, pool, held = self._ledger.index, victim.job.spec.pool, victim.amounts[column]
        if self._amounts[column] > self.grounds.due[index[self._job.spec.pool], column]:
            return False
        return bool(not held or self.grounds.over_entitled[index[pool], column] >= _loss(pool, column, taken) + held)


def _loss(pool: str, column: int, victims: list[Victim]) -> int:
    charged = (victim for victim in victims if victim.cost[0] != REVOCABLE_RUN)
    return sum(victim.amounts[column] for victim in charged if pool in lineage(victim.job.spec.pool))

"""The rules by which one job may evict another."""

from typing import NamedTuple

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import lineage
from paceline.events.units import show_amount, show_duration
from paceline.processors.core.base.arrays import ROUNDING, Ints
from paceline.processors.core.preemption.kernels import ShareGaps
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, Run

REVOCABLE_RUN, ELASTIC_RUN, ORDINARY_RUN = range(3)


class Victim(NamedTuple):
    """One run, or all of a gang's. `cost` orders victims: cheapest to evict first."""

    job: Job
    runs: tuple[Run, ...]
    amounts: Ints
    cost: tuple[int, int, int, int]  # kind, priority, tasks, work lost
    budget: int | None  # how many more of its job's runs may go, if that is bounded


def measure_gaps(usage: PoolUsage) -> ShareGaps:
    entitled = usage.whole_entitlements
    fair_share, reserved = usage.fair_share(future=True), usage.shares.reserved
    # Rounding down must not let a share take what is reserved, or two pools would evict each other for ever.
    kept = np.maximum(entitled, np.minimum(reserved, usage.shares.entitled) - ROUNDING)
    return ShareGaps(
        fair_share.owed + ROUNDING,
        entitled - fair_share.use,
        fair_share.use - reserved - ROUNDING,
        fair_share.use - kept,
    )


class Rules:
    """The rules as they apply to one preemptor, for the amounts that it has yet to place."""

    def __init__(self, usage: PoolUsage, job: Job, amounts: Ints, eligible: bool, now: int) -> None:
        self._eligible = eligible  # until then, only revocable work makes way
        self._usage, self._job, self._amounts, self._now = usage, job, amounts.tolist(), now
        self._entitled = usage.whole_entitlements
        self.gaps = measure_gaps(usage)
        self._use = usage.fair_share(future=True).use.copy()
        self._lineage = lineage(job.spec.pool)

    def allowing(self, victim: Victim, lacking: list[int], taken: list[Victim]) -> dict[int, str] | None:
        """The rule that lets it evict this victim for each lacking resource, beside those `taken`; or None."""
        pool = victim.job.spec.pool
        if victim.budget is not None and victim.budget <= sum(other.job is victim.job for other in taken):
            return None
        if victim.cost[0] == REVOCABLE_RUN:
            return dict.fromkeys(lacking, "revocable")
        if not self._eligible:
            return None
        if self._job.spec.type == "daemon":
            return dict.fromkeys(lacking, "daemon")
        if pool == self._job.spec.pool:
            if victim.job.training and self._job.training:  # between these, the pool's policy decides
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
        job, names, index = self._job, self._usage.resources, self._usage.index
        waited = self._now - job.waiting_since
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
            resource, bounds = names[column], self._usage.shares.reserved if each == "reservation" else self._entitled
            owed = self._owed_pool(victim, column) if each == "reservation" else job.spec.pool
            numbers[f"claimant.need.{resource}"] = self._amounts[column]
            for side, pool in (("claimant", owed or job.spec.pool), ("victim", victim.job.spec.pool)):
                use, bound = int(self._use[index[pool], column]), int(bounds[index[pool], column] + ROUNDING)
                numbers |= {f"{side}.use.{resource}": use, f"{side}.{each}.{resource}": bound}
                used, allowed = show_amount(resource, use), show_amount(resource, bound)
                clauses.append(f"{pool} used {used} {resource} against its {each} of {allowed}")
        text = f"evicted for {job.name}, which had waited {show_duration(waited)}: {'; '.join(clauses)}"
        return Reason(rule, text, numbers, job.uid)

    def _owed_pool(self, victim: Victim, column: int) -> str | None:
        """The preemptor's pool, or one above it and not above the victim's, that stays within its reservation."""
        shared, index = lineage(victim.job.spec.pool), self._usage.index
        for name in self._lineage:
            if name not in shared and self._amounts[column] <= -self.gaps.over_reserved[index[name], column]:
                return name
        return None

    def _by_reservation(self, victim: Victim, column: int, taken: list[Victim]) -> bool:
        if self._owed_pool(victim, column) is None:
            return False
        return not victim.amounts[column] or all(
            self.gaps.over_reserved[self._usage.index[name], column] > _loss(name, column, taken)
            for name in lineage(victim.job.spec.pool)
            if name not in self._lineage
        )

    def _by_entitlement(self, victim: Victim, column: int, taken: list[Victim]) -> bool:
        index, pool, held = self._usage.index, victim.job.spec.pool, victim.amounts[column]
        if self._amounts[column] > self.gaps.due[index[self._job.spec.pool], column]:
            return False
        return bool(not held or self.gaps.over_entitled[index[pool], column] >= _loss(pool, column, taken) + held)


def _loss(pool: str, column: int, victims: list[Victim]) -> int:
    charged = (victim for victim in victims if victim.cost[0] != REVOCABLE_RUN)
    return sum(victim.amounts[column] for victim in charged if pool in lineage(victim.job.spec.pool))

"""The rules by which one job may evict another."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.specs import HOUR, lineage
from paceline.events.units import show_amount, show_duration
from paceline.processors.core.base.arrays import NEVER, ROUNDING, TASKS, Floats, Ints
from paceline.processors.core.preemption.kernels import ShareGaps, measure_gaps
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, Run

REVOCABLE_RUN, ELASTIC_RUN, ORDINARY_RUN, LAST_RESORT = range(4)
STARVED_AFTER = HOUR  # a job that has not started by then may evict the training jobs that came after it


class Victim(NamedTuple):
    """One run, or all of a gang's. `cost` orders victims: cheapest to evict first."""

    job: Job
    runs: tuple[Run, ...]
    amounts: Ints
    cost: tuple[int, int, int, int]  # kind, priority, tasks, work lost
    budget: int | None  # how many more of its job's runs may go, if that is bounded

    @property
    def is_whole_training_job(self) -> bool:
        return self.job.training is not None and self.budget is None


def blank_gaps(usage: PoolUsage) -> ShareGaps:
    rows = np.empty((4, *usage.shares.entitled.shape))
    return ShareGaps(rows[0], rows[1], rows[2], rows[3])


class Rules:
    """The rules as they apply to one preemptor, for the amounts that it has yet to place.

    `outranked` is what lower priorities of its own pool hold. It does not count against the pool's reservation or
    entitlement, which lets one job combine priority and reclaim.
    """

    def __init__(
        self,
        usage: PoolUsage,
        job: Job,
        amounts: Ints,
        eligible: bool,
        now: int,
        outranked: Floats | None = None,
        starved: bool = False,
    ) -> None:
        self._eligible = eligible  # until then, only revocable work makes way
        self._usage, self._job, self._amounts, self._now, self._starved = usage, job, amounts.tolist(), now, starved
        self._entitled, self._lineage, pool = (
            usage.whole_entitlements,
            lineage(job.template.pool),
            usage.index[job.template.pool],
        )
        self._use = usage.fair_share(future=True).use.copy()
        self.gaps = gaps = blank_gaps(usage)
        measure_gaps(usage.shares, usage.fair_share(future=True), gaps)
        self._combined = outranked is not None
        if outranked is not None:
            rows = [usage.index[name] for name in self._lineage]
            self._use[rows] -= outranked
            gaps.over_reserved[rows] -= outranked
            gaps.owed[pool] += outranked
            gaps.due[pool] += outranked
        self._devices = [column for column in usage.devices if self._asks_for(column)]
        self._held_with_devices: dict[tuple[str, int], Ints] = {}
        self._reservations: dict[tuple[str, int], tuple[str, int] | None] = {}
        if self._devices and any(self._owed_pool(self._lineage, column) for column in self._devices):
            gaps.owed[pool, np.delete(np.arange(len(amounts)), usage.devices)] = NEVER

    def allowing(self, victim: Victim, lacking: list[int], taken: list[Victim]) -> dict[int, str] | None:
        """The rule that lets it evict this victim for each lacking resource, beside those `taken`; or None."""
        if victim.budget is not None and victim.budget <= sum(other.job is victim.job for other in taken):
            return None
        if victim.cost[0] == REVOCABLE_RUN:
            return dict.fromkeys(lacking, "revocable")
        if not self._eligible:
            return None
        if self._job.template.type == "daemon":
            return dict.fromkeys(lacking, "daemon")
        if victim.job.template.pool == self._job.template.pool:
            rule = self._within_pool(victim.job)
            return dict.fromkeys(lacking, rule) if rule else None
        rules = {}
        for column in lacking:
            if self._by_reservation(victim, column, taken, lacking):
                rules[column] = "reservation"
            elif self._by_entitlement(victim, column, taken):
                rules[column] = "entitlement"
            else:
                return None
        return rules

    def allowing_for_anti_affinity(self, victim: Victim, taken: list[Victim]) -> dict[int, str] | None:
        """In another pool, only a borrower makes way, for a job that is within a reservation."""
        if victim.job.template.pool == self._job.template.pool or victim.cost[0] == REVOCABLE_RUN:
            return self.allowing(victim, [TASKS], taken)
        if self._is_within_reservation(victim, range(len(self._amounts)), taken):
            return None
        for column in np.flatnonzero(victim.amounts * self._amounts).tolist():
            if self._by_reservation(victim, column, taken, [column]):
                return self.allowing(victim, [column], taken)
        return None

    def weigh(self, victim: Victim) -> Victim:
        """The victim with its cost to this preemptor."""
        kind, pool = victim.cost[0], victim.job.template.pool
        if (
            kind == ELASTIC_RUN
            and victim.job.template.priority > self._usage.pools["lowest_priority"][self._usage.index[pool]]
        ):
            kind = ORDINARY_RUN  # its job would win it back from that lower priority
        if kind != REVOCABLE_RUN and self._combined and pool != self._job.template.pool:
            kind = LAST_RESORT
        return victim if kind == victim.cost[0] else victim._replace(cost=(kind, *victim.cost[1:]))

    def reason(self, victim: Victim, rules: dict[int, str], repels: bool = False) -> Reason:
        job, names, rule = self._job, self._usage.resources, max(rules.values())
        numbers = {f"claimant.need.{names[column]}": self._amounts[column] for column in rules}
        clauses = ["anti-affinity keeps the two apart"] * repels
        if rule in ("revocable", "daemon"):
            clauses.append(
                "revocable work makes way at once" if rule == "revocable" else "a daemon is placed before all else"
            )
            return Reason(rule, f"evicted for {job.name}: {'; '.join(clauses)}", numbers, job.uid)
        numbers["waited"] = waited = self._now - job.waiting_since
        if rule == "priority":
            numbers |= {"claimant.priority": job.template.priority, "victim.priority": victim.job.template.priority}
            clauses.append(
                f"its priority {job.template.priority} is above {victim.job.template.priority} in {job.template.pool}"
            )
        elif rule == "order":
            clauses.append(f"it was submitted before this training job, at the same priority in {job.template.pool}")
        for column, each in rules.items() if rule in ("reservation", "entitlement") else ():
            owed = self._reservation_for(victim, column) if each == "reservation" else None
            ours = self._standing("claimant", *(owed or (job.template.pool, column)), each, numbers)
            clauses.append(ours + ", not counting lower priorities" * self._combined)
            clauses.append(self._standing("victim", victim.job.template.pool, column, each, numbers))
        text = f"evicted for {job.name}, which had waited {show_duration(waited)}: {'; '.join(dict.fromkeys(clauses))}"
        return Reason(rule, text, numbers, job.uid)

    def _standing(self, side: str, pool: str, column: int, rule: str, numbers: dict[str, int]) -> str:
        """A clause on a pool's use, whose figures it adds to `numbers`."""
        resource, row = self._usage.resources[column], self._usage.index[pool]
        bounds = self._usage.shares.reserved if rule == "reservation" else self._entitled
        use, bound = int(self._use[row, column]), int(bounds[row, column] + ROUNDING)
        numbers |= {f"{side}.use.{resource}": use, f"{side}.{rule}.{resource}": bound}
        return (
            f"{pool} used {show_amount(resource, use)} {resource} against its {rule} of {show_amount(resource, bound)}"
        )

    def _within_pool(self, other: Job) -> str | None:
        job = self._job
        if other.template.priority != job.template.priority:
            return "priority" if other.template.priority < job.template.priority else None
        came_later = other.training and other.id > job.id and other.template.on_preempt != "fail"
        return "order" if self._starved and came_later and not job.training else None  # else the policy decides

    def _asks_for(self, column: int) -> bool:
        """All the members of a gang count as asking for what any does."""
        spec, resource = self._job.template, self._usage.resources[column]
        return bool(self._amounts[column] or (spec.gang and any(each.get(resource) for each in self._job.resources)))

    def _their_side(self, victim: Victim) -> Sequence[str]:
        return _side(victim.job.template.pool, self._job.template.pool)

    def _owed_pool(self, pools: Sequence[str], column: int) -> str | None:
        """Of those that stay within their reservation, the one with most to spare."""
        index, reserved = self._usage.index, self._usage.shares.reserved
        spare = {name: -self.gaps.over_reserved[index[name], column] for name in pools if reserved[index[name], column]}
        owed = max(spare, key=spare.__getitem__, default=None)
        return owed if owed and self._amounts[column] <= spare[owed] else None

    def _reservation_for(self, victim: Victim, column: int) -> tuple[str, int] | None:
        """The pool and column of the reservation that covers this resource: its own, or that of a device."""
        if (key := (victim.job.template.pool, column)) not in self._reservations:
            self._reservations[key] = self._find_reservation(
                _side(self._job.template.pool, victim.job.template.pool), column
            )
        return self._reservations[key]

    def _find_reservation(self, ours: Sequence[str], column: int) -> tuple[str, int] | None:
        if owed := self._owed_pool(ours, column):
            return owed, column
        for device in self._devices if column not in self._usage.devices else ():
            if owed := self._owed_pool(ours, device):
                use = self._use[self._usage.index[owed], column]
                if use + self._amounts[column] <= self._usage.unreserved(owed, column) + ROUNDING:
                    return owed, device
        return None

    def _by_reservation(self, victim: Victim, column: int, taken: list[Victim], lacking: list[int]) -> bool:
        owed, devices = self._reservation_for(victim, column), self._usage.devices
        if not owed or (owed[1] != column and self._is_within_reservation(victim, devices, taken)):
            return False
        if not victim.amounts[column] or all(self._borrows(name, column, taken) for name in self._their_side(victim)):
            return True
        # A run that must give back a borrowed device cannot stay for the sake of its own pool's cpu or memory.
        borrowed = (each for each in lacking if each in devices and victim.amounts[each])
        return column not in devices and any(self._by_reservation(victim, each, taken, []) for each in borrowed)

    def _by_entitlement(self, victim: Victim, column: int, taken: list[Victim]) -> bool:
        usage, spec, held = self._usage, victim.job.template, victim.amounts[column]
        if self._amounts[column] > self.gaps.due[usage.index[self._job.template.pool], column]:
            return False
        spare = self.gaps.over_entitled[usage.index[spec.pool], column] - _loss(spec.pool, column, taken)
        if column not in usage.devices and self._reserves_devices(victim):
            if self._is_within_reservation(victim, usage.devices, taken):
                return False
            if spec.priority > usage.pools["lowest_priority"][usage.index[spec.pool]]:
                # It would evict those in turn, and they would reclaim their cpu and memory from the preemptor.
                if (key := (spec.pool, spec.priority)) not in self._held_with_devices:
                    self._held_with_devices[key] = usage.held_with_devices(*key)
                spare -= self._held_with_devices[key][column]
        return bool(not held or spare >= held)

    def _reserves_devices(self, victim: Victim) -> bool:
        usage = self._usage
        return any(
            usage.shares.reserved[usage.index[name], each]
            for name in self._their_side(victim)
            for each in usage.devices
        )

    def _is_within_reservation(self, victim: Victim, columns: Iterable[int], taken: list[Victim]) -> bool:
        """Whether it holds one of these resources, and its side does not borrow that."""
        held = [column for column in columns if victim.amounts[column]]
        return not all(self._borrows(name, column, taken) for column in held for name in self._their_side(victim))

    def _borrows(self, pool: str, column: int, taken: list[Victim]) -> bool:
        return bool(self.gaps.over_reserved.item(self._usage.index[pool], column) > _loss(pool, column, taken))


@lru_cache(1 << 12)
def _side(pool: str, other: str) -> Sequence[str]:
    """The pool and those above it that are not also above the other."""
    return [name for name in lineage(pool) if name not in lineage(other)]


def _loss(pool: str, column: int, victims: list[Victim]) -> int:
    loss = 0
    for victim in victims:
        if victim.cost[0] != REVOCABLE_RUN and pool in lineage(victim.job.template.pool):
            loss += victim.amounts.item(column)
    return loss

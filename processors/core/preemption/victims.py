"""Chooses the cheapest victims whose resources make one instance fit."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import add, attrgetter
from typing import NamedTuple

from paceline.events.decisions import Reason
from paceline.events.specs import DEVICE, device_numbers
from paceline.processors.core.base.arrays import GPU, NEVER, STOPPING, Ints
from paceline.processors.core.base.resources import Columns
from paceline.processors.core.base.trial import Trial
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.jobs.disruption import disruption_budget
from paceline.processors.core.jobs.elastic_range import size_range
from paceline.processors.core.lifecycle.jobs import stop_runs
from paceline.processors.core.preemption.rules import ELASTIC_RUN, ORDINARY_RUN, REVOCABLE_RUN, Rules, Victim
from paceline.processors.core.quota.share_kernels import LEAVING
from paceline.processors.core.quota.usage import PoolUsage
from paceline.projections.state import Job, Run, State

Cost = tuple[int, int, int, int]
NO_COST: Cost = (-1, 0, 0, 0)
Granted = list[tuple[Victim, dict[int, str]]]  # victims, each with the rule for each resource


class Free:
    """A node's free amounts and devices, or with no devices, a pool's headroom."""

    def __init__(self, amounts: list[int], devices: list[int] | None) -> None:
        self.amounts, self.devices = amounts, devices

    def copy(self) -> "Free":
        return Free(list(self.amounts), None if self.devices is None else list(self.devices))

    def give(self, amounts: list[int], gpus: int, sign: int = 1) -> None:
        self.amounts = [own + sign * amount for own, amount in zip(self.amounts, amounts, strict=True)]
        if self.devices is not None:
            for device in device_numbers(gpus):
                if device < len(self.devices):
                    self.devices[device] += sign * min(amounts[GPU], DEVICE)

    def lacks(self, need: list[int]) -> list[int]:
        lacking = [column for column, amount in enumerate(need) if amount and amount > self.amounts[column]]
        if need[GPU] and GPU not in lacking and self.devices is not None and not self.snuggest(need[GPU]):
            lacking.append(GPU)
        return lacking

    def copies(self, need: list[int]) -> int:
        """How many instances fit."""
        counts = [free // amount for free, amount in zip(self.amounts, need, strict=True) if amount]
        if need[GPU] and self.devices is not None:
            share = min(need[GPU], DEVICE)
            counts.append(sum(max(0, free) // share for free in self.devices) // (need[GPU] // share))
        return max(0, min(counts))

    def snuggest(self, amount: int) -> int:
        """A mask of devices that can take this amount, or 0."""
        share = min(amount, DEVICE)
        fitting = sorted((free, device) for device, free in enumerate(self.devices or ()) if amount and free >= share)
        count = -(-amount // DEVICE)
        return sum(1 << device for _, device in fitting[:count]) if len(fitting) >= count else 0


class Eviction(NamedTuple):
    cost: Cost
    victims: Granted

    @classmethod
    def of(cls, victims: Granted) -> "Eviction":
        kinds, priorities, tasks, work = zip(*(victim.cost for victim, _ in victims), strict=True)
        return cls((*max(zip(kinds, priorities, strict=True)), sum(tasks), sum(work)), victims)


Gives = Callable[[Victim], list[tuple[list[int], int]]]  # what a victim gives to the node or pool in question


def need_of(columns: Columns, job: Job, run: Run) -> list[int]:
    amounts: list[int] = _held(columns, job, run).tolist()
    return amounts


def _held(columns: Columns, job: Job, run: Run) -> Ints:
    version = job.at(run.version)
    return columns.held_by(version, version.template.group_index(run.instance))


def freed_on(columns: Columns, node: str) -> Gives:
    return lambda victim: [(need_of(columns, victim.job, run), run.gpus) for run in victim.runs if run.node == node]


def victims_among(state: State, columns: Columns, runs: Iterable[Run], gone: set[int]) -> list[Victim]:
    """The ways of evicting these runs, cheapest first. Those `gone` are as good as evicted already."""
    by_job: defaultdict[int, list[Run]] = defaultdict(list)
    for run in runs:
        if not run.stop and run.id not in gone:
            by_job[run.job].append(run)
    victims = [
        victim for job, own in by_job.items() for victim in _victims_of(state, columns, state.jobs[job], own, gone)
    ]
    return sorted(victims, key=lambda victim: (victim.cost, -victim.runs[0].id))


def _victims_of(state: State, columns: Columns, job: Job, runs: list[Run], gone: set[int]) -> Iterator[Victim]:
    def victim(members: Sequence[Run], kind: int, budget: int | None = None) -> Victim:
        amounts = reduce(add, (_held(columns, job, member) for member in members))
        lost = sum(state.cell.time - member.started for member in members)
        return Victim(job, tuple(members), amounts, (kind, job.template.priority, len(members), lost), budget)

    runs = [run for run in runs if job.template_at(run.version).preemptible or job.template.revocable]
    kind = REVOCABLE_RUN if job.template.revocable else ORDINARY_RUN
    if not runs or job.template.type == "daemon":  # a daemon would only evict its way back
        return
    if job.template.gang or job.training:
        members = [run for run in job.runs.values() if not run.stop and run.id not in gone]
        spare = len(members) - size_range(state, job)[0] if job.training else 0
        if spare < len(runs):
            yield victim(members, kind)
        yield from (victim([run], ELASTIC_RUN, spare) for run in runs if spare > 0)
    elif job.rollout and not job.template.revocable:
        budget = disruption_budget(job, gone)
        yield from (victim([run], kind, budget if run.ready else None) for run in runs)
    else:
        yield from (victim([run], kind) for run in runs)


def cheapest_eviction(
    rules: Rules, free: Free, need: list[int], victims: list[Victim], freed: Gives
) -> Eviction | None:
    """Take victims in a few orders, spare those not needed after all, and keep the cheapest outcome."""
    lacking = free.lacks(need)
    if not lacking:
        return Eviction(NO_COST, [])
    allowed: list[Victim] = []
    for _, like_victims in groupby(victims, lambda each: (each.job.id, each.budget, each.amounts.tobytes())):
        if rules.allowing((alike := list(like_victims))[0], lacking, []):
            allowed += map(rules.weigh, alike)
    victims = sorted(allowed, key=attrgetter("cost"))
    gives = {id(victim): freed(victim) for victim in victims}

    def largest_first(victim: Victim) -> tuple[int, int, int, float]:
        gain = sum(min(1, amounts[c] / need[c]) for amounts, _ in gives[id(victim)] for c in lacking)
        return *victim.cost[:3], -gain

    def by_device(victim: Victim) -> tuple[int, int, int, int]:
        masks = [gpus for _, gpus in gives[id(victim)] if gpus]
        device = min(masks[0].bit_length(), len(free.devices or ())) - 1 if masks else -1
        return *victim.cost[:2], -free.devices[device] if free.devices and masks else 0, device

    differ = any(each != gives[id(victims[0])] for each in gives.values())
    orders = [victims, sorted(victims, key=largest_first)] if differ else [victims]
    if GPU in lacking and free.devices:
        orders.append(sorted(victims, key=by_device))
    best = None
    for order in orders:
        found = _evict_in_order(rules, free.copy(), need, order, lambda victim: gives[id(victim)])
        if found and (best is None or found.cost < best.cost):
            best = found
        if best and best.cost[2] == 1 and best.victims[0][0] is victims[0]:
            break
    return best


def _evict_in_order(rules: Rules, free: Free, need: list[int], victims: list[Victim], freed: Gives) -> Eviction | None:
    lacking = still = free.lacks(need)
    taken: Granted = []

    def shift(victim: Victim, sign: int) -> None:
        for amounts, gpus in freed(victim):
            free.give(amounts, gpus, sign)

    for victim in victims:
        helps = any(amounts[column] for amounts, _ in freed(victim) for column in still)
        # Evicting a training job whole takes in those of its instances that were to go one by one.
        whole = victim.is_whole_training_job
        others = [each for each in taken if each[0].job is not victim.job] if whole else taken
        if helps and (allowing := rules.allowing(victim, lacking, [each for each, _ in others])):
            for each, _ in taken if whole else ():
                shift(each, -(each.job is victim.job))
            taken = [*others, (victim, allowing)]
            shift(victim, 1)
            if not (still := free.lacks(need)):
                break
    if still:
        return None
    for index in reversed(range(len(taken) - 1)):
        shift(taken[index][0], -1)
        if free.lacks(need):
            shift(taken[index][0], 1)
        else:
            del taken[index]
    return Eviction.of(taken)


def clear_repellers(rules: Rules, runs: list[Run], victims: list[Victim]) -> Granted:
    """Of the ways to evict these runs, those that take them all; or none, if any must stay."""
    left, taken, allowed = {run.id for run in runs}, list[Victim](), {}
    for victim in victims:
        others = [each for each in taken if each.job is not victim.job] if victim.is_whole_training_job else taken
        if not left.isdisjoint(own := [run.id for run in victim.runs]) and (
            allowing := rules.allowing_for_anti_affinity(victim, others)
        ):
            left.difference_update(own)
            taken, allowed[id(victim)] = others, allowing
            taken.append(victim)
    return [] if left else [(victim, allowed[id(victim)]) for victim in taken]


def suppose_evicted(trial: Trial, cluster: Cluster, usage: PoolUsage, victims: list[Victim], sign: int = 1) -> None:
    """The victims are stopping; or with a sign of -1, inside a trial in which they were, they stay after all."""
    slots = cluster.slots(run.id for victim in victims for run in victim.runs)
    cluster.suppose_ending(trial, slots, STOPPING if sign > 0 else NEVER)
    for _, alike in groupby(victims, lambda victim: victim.job.id):
        first, *others = alike
        if not first.job.template.revocable:
            usage.suppose_charged(
                trial, first.job, sign * sum((each.amounts for each in others), first.amounts), [LEAVING]
            )


def evict(round_: Round, evictions: list[tuple[Victim, Reason]]) -> None:
    """Stop the victims, with one event for each job and rule, which bears the numbers of its first."""
    evicted: defaultdict[tuple[int, str], list[Run]] = defaultdict(list)
    reasons: dict[tuple[int, str], Reason] = {}
    for victim, reason in evictions:
        evicted[victim.job.id, reason.code] += victim.runs
        reasons.setdefault((victim.job.id, reason.code), reason)
    for key, runs in evicted.items():
        stop_runs(round_, round_.state.jobs[key[0]], runs, "preempted", reasons[key])

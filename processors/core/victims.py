"""Chooses the cheapest victims whose room makes one instance fit."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from paceline.events.specs import DEVICE, device_numbers
from paceline.processors.core.grounds import Case, Victim
from paceline.processors.core.tables import GPU
from paceline.processors.core.world import World
from paceline.projections.state import Job, Run

Cost = tuple[int, int, int]
FREE: Cost = (-(1 << 62), 0, 0)


class Room:
    """A node's free amounts and devices, or with no devices, an allowance."""

    def __init__(self, amounts: list[int], devices: list[int] | None) -> None:
        self.amounts, self.devices = amounts, devices

    def copy(self) -> "Room":
        return Room(list(self.amounts), None if self.devices is None else list(self.devices))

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

    def snuggest(self, amount: int) -> int:
        """A mask of devices that can take this amount, or 0."""
        share = min(amount, DEVICE)
        fitting = sorted((free, device) for device, free in enumerate(self.devices or ()) if amount and free >= share)
        count = -(-amount // DEVICE)
        return sum(1 << device for _, device in fitting[:count]) if len(fitting) >= count else 0


class Eviction(NamedTuple):
    cost: Cost
    victims: list[tuple[Victim, dict[int, str]]]  # each with its rules


Freed = Callable[[Victim], list[tuple[list[int], int]]]  # what a victim gives to the room in question


def need_of(world: World, job: Job, run: Run) -> list[int]:
    amounts: list[int] = world.fleet.columns.vector(job.resources_of(run)).tolist()
    return amounts


def victims_among(world: World, runs: Iterable[Run], spared: set[int]) -> list[Victim]:
    """The runs that may be evicted at all, a gang's as one, cheapest first."""
    victims, gangs, vector = [], set(), world.fleet.columns.vector
    for run in runs:
        job = world.state.jobs[run.job]
        if run.stop or run.id in spared or not job.specs[run.version].preemptible or job.id in gangs:
            continue
        members = (run,)
        if job.spec.gang:
            gangs.add(job.id)
            members = tuple(member for member in job.runs.values() if not member.stop)
        amounts = vector(job.resources_of(members[0]))
        for member in members[1:]:
            amounts = amounts + vector(job.resources_of(member))
        lost = sum(world.now - member.started for member in members)
        victims.append(Victim(job, members, amounts, (job.spec.priority, len(members), lost)))
    return sorted(victims, key=lambda victim: (victim.cost, -victim.runs[0].id))


def cheapest_eviction(case: Case, room: Room, need: list[int], victims: list[Victim], freed: Freed) -> Eviction | None:
    """Take victims in a few orders, spare those not needed after all, and keep the cheapest outcome."""
    lacking = room.lacks(need)
    if not lacking:
        return Eviction(FREE, [])
    victims = [victim for victim in victims if case.rules(victim, lacking, [])]
    gives = {id(victim): freed(victim) for victim in victims}

    def largest_first(victim: Victim) -> tuple[int, int, float]:
        gain = sum(min(1, amounts[c] / need[c]) for amounts, _ in gives[id(victim)] for c in lacking)
        return victim.cost[0], victim.cost[1], -gain

    def by_device(victim: Victim) -> tuple[int, int, int]:
        masks = [gpus for _, gpus in gives[id(victim)] if gpus]
        device = min(masks[0].bit_length(), len(room.devices or ())) - 1 if masks else -1
        return victim.cost[0], -room.devices[device] if room.devices and masks else 0, device

    orders = [victims, sorted(victims, key=largest_first)]
    if GPU in lacking and room.devices:
        orders.append(sorted(victims, key=by_device))
    best = None
    for order in orders:
        found = _evict_in_order(case, room.copy(), need, order, lambda victim: gives[id(victim)])
        if found and (best is None or found.cost < best.cost):
            best = found
        if best and best.cost[1] == 1 and best.victims[0][0] is victims[0]:
            break
    return best


def _evict_in_order(case: Case, room: Room, need: list[int], victims: list[Victim], freed: Freed) -> Eviction | None:
    lacking = still = room.lacks(need)
    taken: list[tuple[Victim, dict[int, str]]] = []

    def shift(victim: Victim, sign: int) -> None:
        for amounts, gpus in freed(victim):
            room.give(amounts, gpus, sign)

    for victim in victims:
        helps = any(amounts[column] for amounts, _ in freed(victim) for column in still)
        if helps and (rules := case.rules(victim, lacking, [each for each, _ in taken])):
            taken.append((victim, rules))
            shift(victim, 1)
            if not (still := room.lacks(need)):
                break
    if still:
        return None
    for index in reversed(range(len(taken) - 1)):
        shift(taken[index][0], -1)
        if room.lacks(need):
            shift(taken[index][0], 1)
        else:
            del taken[index]
    priorities, tasks, work = zip(*(victim.cost for victim, _ in taken), strict=True)
    return Eviction((max(priorities), sum(tasks), sum(work)), taken)

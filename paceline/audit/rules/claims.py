"""Judging one claim: the evictions that a round made for one job, and the room that it was then promised."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property
from itertools import product
from typing import NamedTuple

from paceline.audit.rules.cluster import Amounts, Cluster, Job, Run, add, ancestry, no_amounts
from paceline.audit.rules.entitlements import Shares
from paceline.audit.rules.fold import held_by
from paceline.audit.rules.room import Kept, has_unlike_shares, lacking_in_quota, lacking_on, repels
from paceline.events.specs import DEVICE, HOUR, TASK_SLOTS, Resources
from paceline.events.units import show_amount, show_duration

Place = tuple[str, Resources]
WITH_DEVICES = ("cpu", "memory", "disk", TASK_SLOTS)  # these come with a reservation of any other resource


class Ruling(NamedTuple):
    lawful: bool
    grounds: str


class Victim(NamedTuple):
    """One run, or all of a gang's, and the rule that the scheduler named."""

    job: Job
    runs: tuple[Run, ...]
    rule: str

    def holds(self, resource: str) -> int:
        return sum(run.need.get(resource, 0) for run in self.runs)


def _homes_beside(cluster: Cluster, job: Job, victims: list[Victim]) -> list[Place]:
    """A stateful instance is promised nothing: its volume says where its room is. One on each node is judged."""
    vacated = {run.node.spec.name for victim in victims for run in victim.runs}
    homes = (each for each in cluster.away_from_home() if each[0] is job and job.spec.type == "stateful")
    return list({node: job.spec.group_of(instance).resources for _, instance, node in homes if node in vacated}.items())


class Claim:
    """The cluster already shows the victims as stopping, but not yet the new promises.

    The journal does not say which victim made room for which instance. With one instance, the grounds must hold for
    every resource that it lacks. With several, they must hold for one, and as far as the claim was taken.
    """

    def __init__(
        self, cluster: Cluster, job: Job, victims: list[Victim], places: list[Place], shares: Callable[[str], Shares]
    ) -> None:
        promised = {node for node, _ in places}
        places = places + [home for home in _homes_beside(cluster, job, victims) if home[0] not in promised]
        self._cluster, self._job, self._victims, self._places, self._shares = cluster, job, victims, places, shares
        self._evicted = {run for victim in victims for run in victim.runs}
        self._on: defaultdict[str, list[Victim]] = defaultdict(list)
        for victim in victims:
            for node in {run.node.spec.name for run in victim.runs}:
                self._on[node].append(victim)
        self._kept = Kept(cluster)
        self._turns: defaultdict[str, list[int]] = defaultdict(list)  # which of the places are on each node
        self._need = no_amounts()
        for turn, (node, need) in enumerate(places):
            self._turns[node].append(turn)
            add(self._need, need)
        self._over_quota = lacking_in_quota(cluster, job, self._need, list(self._evicted), self._kept)
        self._lost: dict[str, Resources] = {}
        self._reaches: dict[tuple[str, Fraction | int], int] = {}
        self._needed: dict[tuple[str, int], set[str]] = {}

    def rulings(self) -> Iterator[tuple[Victim, Ruling]]:
        if flaw := self._flaw():
            yield from ((victim, Ruling(False, flaw)) for victim in self._victims)
            return
        by_pool: defaultdict[str, list[Victim]] = defaultdict(list)
        for victim in self._victims:
            by_pool[victim.job.spec.pool].append(victim)
        for pool, victims in by_pool.items():
            # Whichever went last was judged with all the others gone.
            together = held_by(run for victim in victims for run in victim.runs)
            as_last = [self._judge(victim, together) for victim in victims]
            for victim, ruling in zip(victims, as_last, strict=True):
                if not ruling.lawful and pool != self._job.spec.pool and any(each.lawful for each in as_last):
                    yield victim, self._judge(victim, held_by(victim.runs))
                else:
                    yield victim, ruling

    def _flaw(self) -> str | None:
        cluster, job = self._cluster, self._job
        name, due = job.spec.name, cluster.settings.preempt_after
        if not cluster.settings.preemption:
            return "preemption was paused"
        if not (job.waiting or job.is_replacing) or job.held_back or job.ending or job.spec.revocable:
            return f"{name} was not waiting for room of its own"
        if (waited := cluster.now - job.waiting_since) < due and not job.is_replacing:
            return f"{name} had waited {show_duration(waited)}, and a claim must wait {show_duration(due)}"
        if not self._places or (job.is_gang and len(self._places) + len(job.promised) != job.size):
            return f"the room was not kept for {'all of ' * bool(self._places)}{name}"
        for node in self._turns:
            if short := lacking_on(cluster.nodes[node], self._needs_on(node, len(self._places))) - self._loose(node):
                return f"{name} still lacks {', '.join(sorted(short))} on {node}"
        return None

    @cached_property
    def _is_plain(self) -> bool:
        """Whether it is known exactly what the claimant lacked."""
        node = self._places[0][0]
        return len(self._places) == 1 and not (self._over_quota or self._loose(node) or self._kept.perhaps[node])

    def _loose(self, node: str) -> set[str]:
        needs = self._kept.perhaps[node] + self._needs_on(node, len(self._places))
        return {"gpu"} if has_unlike_shares(needs) else set()

    def _needs_on(self, node: str, reach: int) -> list[Resources]:
        return self._kept.promised[node] + [self._places[turn][1] for turn in self._turns[node] if turn < reach]

    def _lacks(self, victim: Victim, reach: int) -> set[str]:
        """What the first `reach` instances lack where this victim runs, if they need the evictions made there."""
        lacking: set[str] = set()
        for name in {run.node.spec.name for run in victim.runs}:
            if count := sum(turn < reach for turn in self._turns.get(name, ())):
                if (name, count) not in self._needed:
                    self._needed[name, count] = self._lacking_on(
                        name, self._kept.perhaps[name] + self._needs_on(name, reach)
                    )
                lacking |= self._needed[name, count]
        return lacking

    def _lacking_on(self, name: str, needs: list[Resources]) -> set[str]:
        node, victims = self._cluster.nodes[name], self._on[name]
        sparable = [not lacking_on(node, needs, victim.runs) for victim in victims if len(victim.runs) == 1]
        # Of unlike victims, one that went for a later instance may leave an earlier one looking needless.
        alike = all(victim.runs[0].need == victims[0].runs[0].need for victim in victims)
        needless = alike and all(sparable)
        if len(sparable) == len(victims) and needless and not self._loose(name):
            return set()
        return (lacking_on(node, needs, self._evicted) | self._loose(name)) & self._need.keys()

    def _judge(self, victim: Victim, loss: Resources) -> Ruling:
        job, name = self._job, self._job.spec.name
        on_node = self._lacks(victim, len(self._places))
        lacking = sorted(on_node | self._over_quota)
        if in_its_way := repels(self._cluster, job, victim.runs, self._turns):
            why = f"anti-affinity kept {name} away"
        elif any(map(victim.holds, lacking)) and not self._could_stay(victim):
            why = f"{name} lacked {', '.join(lacking)}"
        else:
            return Ruling(False, f"{name} did not need the room")
        if victim.rule in ("priority", "order"):
            lawful, grounds = self._within_pool(victim)
            return Ruling(lawful, f"{why}; {grounds}")
        if victim.rule not in ("reservation", "entitlement") or job.spec.pool == victim.job.spec.pool:
            return Ruling(False, f"there is no claim by {victim.rule} between these two jobs")
        if in_its_way:
            asked = [resource for resource in self._need if self._need[resource] and victim.holds(resource)]
            rulings = [self._by_reservation(victim, each, loss.get(each, 0)) for each in asked]
            lawful, grounds = max(rulings, key=lambda ruling: ruling.lawful)
            return Ruling(lawful, f"{why}; {grounds}")
        if self._is_plain:
            rulings = [self._on_resource(victim, resource, loss) for resource in lacking]
            failed = [ruling for ruling in rulings if not ruling.lawful]
            return Ruling(not failed, "; ".join(ruling.grounds for ruling in failed or rulings))
        rulings = [self._on_resource(victim, resource, loss) for resource in lacking if victim.holds(resource)]
        return max(rulings, key=lambda ruling: ruling.lawful)

    def _could_stay(self, victim: Victim) -> bool:
        """Whether all the instances surely fit beside it, where they were promised room. Version 0.1 did not ask."""
        cluster, kept, job = self._cluster, self._kept, victim.job
        if not cluster.bounds_tasks or (job.spec.training and not job.members() and len(victim.runs) == 1):
            return False
        for name in {run.node.spec.name for run in victim.runs} & self._turns.keys():
            others, needs = kept.perhaps[name] + kept.promised[name], self._needs_on(name, len(self._places))
            if self._loose(name) or any(need.get("gpu", 0) % DEVICE for need in others):
                return False
            if lacking_on(cluster.nodes[name], kept.perhaps[name] + needs, victim.runs):
                return False
        return not lacking_in_quota(cluster, self._job, self._need, list(victim.runs), kept)

    def _within_pool(self, victim: Victim) -> Ruling:
        job, other = self._job, victim.job
        high, low = job.spec.priority, other.spec.priority
        if job.spec.pool != other.spec.pool:
            return Ruling(False, f"{victim.rule} counts only within a pool, and {job.spec.name} is in {job.spec.pool}")
        if victim.rule == "priority":
            return Ruling(high > low, f"its priority {high} {'is above' if high > low else 'is not above'} {low}")
        later = other.spec.training and not job.spec.training and high == low and other.number > job.number
        if not later or job.runs or self._cluster.now - job.waiting_since < HOUR:
            return Ruling(False, "only a later training job makes way, for a job that has waited an hour to start")
        return Ruling(True, "it had waited an hour to start, and came before this training job")

    def _on_resource(self, victim: Victim, resource: str, loss: Resources) -> Ruling:
        """A claim by reservation may rest on entitlement for the resources that the reservation does not name."""
        lost = loss.get(resource, 0)
        if victim.rule == "entitlement":
            return self._by_entitlement(victim, resource, lost)
        first = self._by_reservation(victim, resource, lost)
        second = first if first.lawful else self._by_entitlement(victim, resource, lost)
        return second if second.lawful else first

    def _use(self, pool: str, resource: str) -> int:
        """As the claim found it."""
        if pool not in self._lost:
            self._lost[pool] = held_by(run for run in self._evicted if pool in ancestry(run.spec.pool))
        return self._left(pool, resource) + self._lost[pool].get(resource, 0)

    def _left(self, pool: str, resource: str) -> int:
        """Once the victims have gone. A claim may take from its own side first, and is then owed more."""
        return self._cluster.accounts[pool].settled(resource) + self._kept.resting[pool][resource]

    def _room(self, pool: str, resource: str, bound: Fraction | int) -> Fraction | int:
        """For the claimant's side, against which neither its lower priorities nor the runs that it moves count."""
        return bound - self._left(pool, resource) + self._discounted[resource]

    @cached_property
    def _discounted(self) -> Amounts:
        spec, amounts = self._job.spec, no_amounts()
        for job in self._cluster.jobs.values() if self._cluster.bounds_tasks else ():
            if job.spec.pool == spec.pool and job.spec.priority < spec.priority and not job.spec.revocable:
                add(amounts, held_by(run for run in job.members() if run.spec.preemptible))
        if spec.type == "service" and self._cluster.bounds_tasks:
            add(amounts, held_by(run for run in self._job.members() if run.node.draining))
        return amounts

    def _within(self, victim: Victim, resource: str, room: Fraction | int) -> bool:
        """Whether the instances that this much room covers need the victim gone."""
        if (resource, room) not in self._reaches:
            left, reach = room, 0
            while reach < len(self._places) and (left := left - self._places[reach][1].get(resource, 0)) >= 0:
                reach += 1
            self._reaches[resource, room] = reach
        reach = self._reaches[resource, room]
        if reach == len(self._places):
            return True
        return reach > 0 and not self._job.is_gang and bool(self._over_quota or self._lacks(victim, reach))

    def _by_reservation(self, victim: Victim, resource: str, lost: int) -> Ruling:
        shares, ours, theirs = self._shares(resource), ancestry(self._job.spec.pool), ancestry(victim.job.spec.pool)
        rooms = {name: self._room(name, resource, shares.reservation(name)) for name in ours if name not in theirs}
        owed = max(rooms, key=rooms.__getitem__)
        claimant = self._standing(owed, resource, "reservation", shares.reservation(owed))
        if not self._within(victim, resource, rooms[owed]):
            if not (devices := self._reserved_devices(victim, resource, list(rooms))):
                return Ruling(False, f"{claimant}, which does not cover {self._asked(resource)}")
            claimant = devices
        held = victim.holds(resource)
        lenders = [(name, shares.reservation(name)) for name in theirs if name not in ours]
        for name, reserved in lenders if held and not self._gives_back_a_device(victim, resource) else ():
            if self._use(name, resource) - (lost - held) <= reserved:
                standing = self._standing(name, resource, "reservation", reserved)
                return Ruling(False, f"{standing}, and lost {show_amount(resource, lost)}")
        lender = self._standing(theirs[0], resource, "reservation", lenders[0][1])
        return Ruling(True, f"{claimant} and asked for {self._asked(resource)}; {lender}")

    def _reserved_devices(self, victim: Victim, resource: str, pools: list[str]) -> str | None:
        """The reservation of devices with which this resource comes, as far as no other pool has reserved it."""
        if resource not in WITH_DEVICES or self._keeps_its_devices(victim):
            return None
        for pool, device in product(pools, sorted(self._need.keys() - WITH_DEVICES)):
            reserved, unreserved = self._shares(device).reservation(pool), self._shares(resource).unreserved(pool)
            covered = self._need[device] and self._within(victim, device, self._room(pool, device, reserved))
            if covered and self._within(victim, resource, self._room(pool, resource, unreserved)):
                return self._standing(pool, device, "reservation", reserved)
        return None

    def _gives_back_a_device(self, victim: Victim, resource: str) -> bool:
        """A run that must give back a borrowed device loses its cpu and memory with it."""
        devices = self._lacks(victim, len(self._places)) - set(WITH_DEVICES) if resource in WITH_DEVICES else ()
        rulings = (self._by_reservation(victim, each, victim.holds(each)) for each in devices if victim.holds(each))
        return self._cluster.bounds_tasks and any(ruling.lawful for ruling in rulings)

    def _keeps_its_devices(self, victim: Victim) -> bool:
        """Whether it ran on devices that its side had reserved. Version 0.1 did not protect such runs."""
        theirs = [name for name in ancestry(victim.job.spec.pool) if name not in ancestry(self._job.spec.pool)]
        devices = {device for run in victim.runs for device in run.need.keys() - WITH_DEVICES if run.need[device]}
        within = (
            self._use(pool, each) <= self._shares(each).reservation(pool) for pool, each in product(theirs, devices)
        )
        return self._cluster.bounds_tasks and any(within)

    def _by_entitlement(self, victim: Victim, resource: str, lost: int) -> Ruling:
        shares, ours, theirs = self._shares(resource), self._job.spec.pool, victim.job.spec.pool
        due, kept = shares.entitlement(ours).most, shares.entitlement(theirs).least
        claimant = self._standing(ours, resource, "entitlement", due)
        if not self._within(victim, resource, self._room(ours, resource, due)):
            return Ruling(False, f"{claimant}, which does not cover {self._asked(resource)}")
        if resource in WITH_DEVICES and self._keeps_its_devices(victim):
            return Ruling(False, f"its {resource} came with devices that {theirs} had reserved")
        lender = f"{self._standing(theirs, resource, 'entitlement', kept)}, and lost {show_amount(resource, lost)}"
        if victim.holds(resource) and self._use(theirs, resource) - lost < kept:
            return Ruling(False, lender)
        return Ruling(True, f"{claimant} and asked for {self._asked(resource)}; {lender}")

    def _standing(self, pool: str, resource: str, kind: str, bound: Fraction | int) -> str:
        used = show_amount(resource, self._use(pool, resource))
        return f"{pool} used {used} {resource} against its {kind} of {show_amount(resource, int(bound))}"

    def _asked(self, resource: str) -> str:
        return f"{show_amount(resource, self._need[resource])} more {resource}"

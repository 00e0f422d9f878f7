"""A tree of queues, as either scheduler describes it, to pools that the core accepts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from math import inf

from paceline.events.fields import integer
from paceline.events.limits import MAX_ITEMS, MAX_POOL_DEPTH, MAX_TOTAL_AMOUNT
from paceline.events.units import MEBIBYTE, manifest_resources, show_amount
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.result import Draft, Manifest, stated
from paceline.importers.foreign.values import fit_name, plain_number, word
from paceline.importers.foreign.yarn.access import Access

Exact = dict[str, Fraction]  # in stored units

NEEDS_SIZE = "a percentage needs the cluster's size. Give --cluster-size"
NO_ROOT = "the root pool is the whole cluster, and has no settings"
REASONS = {
    "preemptionfrom": "say `preemptible: false` in its jobs",
    "disablepreemption": "say `preemptible: false` in its jobs",
    "preemption": "the settings `preemption` and `preempt_after` hold for all pools",
    "amshare": "there are no application masters",
    "am-resource": "there are no application masters",
    "mapping": "a job names its pool",
    "placementpolicy": "a job names its pool",
    "node-label": "a job chooses nodes by `require`, and a reservation is of the whole cluster",
    "maximum-applications": "`max_running_jobs` caps the jobs that run, and nothing caps those that wait",
    "lifetime": "give each job a `time_limit`",
    "priority": "give each job a `priority`",
    "minimum-user-limit": "`order: fair` evens out a pool's owners",
    "auto-": "pools are made only by applying them",
    "maxchildresources": "pools are made only by applying them",
    "allocation": "an instance is bounded only by its node and its pool's limit",
    "usermaxapps": "`user_limit` caps an owner's resources, and not their number of jobs",
    "<include>": "other files are never read. Put their properties in this one",
}

_job_count = integer(-1, 2**31 - 1)


@dataclass
class Queue:
    name: str
    origin: Key
    path: str = ""
    children: list["Queue"] = field(default_factory=list)
    reservation: Exact = field(default_factory=dict)
    limit: Exact = field(default_factory=dict)
    user_factor: Fraction | None = None  # of the reservation
    share: Fraction = Fraction(1)
    keys: Manifest = field(default_factory=dict)
    submit_acl: Key | None = None
    administer_acl: Key | None = None

    def add(self, name: str, origin: Key) -> "Queue":
        if self.path.count("/") >= MAX_POOL_DEPTH:
            raise origin.error(f"is more than {MAX_POOL_DEPTH} queues deep.")
        self.children.append(Queue(name, origin, f"{self.path}/{fit_name(name, origin)}"))
        return self.children[-1]

    def walk(self) -> Iterator["Queue"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def reserved(self, resource: str) -> Fraction:
        below = sum((child.reserved(resource) for child in self.children), Fraction())
        return max(self.reservation.get(resource, below), below)


def job_count(value: object) -> int | None:
    """None for no limit."""
    count = _job_count(word(value))
    return count if 0 <= count < 2**31 - 1 else None


def pools_of(root: Queue, cluster_size: dict[str, int]) -> list[Draft]:
    if sum(1 for _ in root.walk()) - 1 > MAX_ITEMS:
        raise root.origin.error(f"has more than {MAX_ITEMS:,} queues, which is the limit.")
    for queue in root.walk():
        _fit(queue)
    drafts: list[Draft] = []
    _add_pools(root, Access.of_root(root.submit_acl, root.administer_acl), dict(cluster_size), drafts)
    return drafts


def _fit(queue: Queue) -> None:
    """YARN lets guarantees exceed a maximum, or a parent's guarantee. The core does not."""
    for resource, most in queue.limit.items():
        if (reserved := queue.reserved(resource)) > most:
            for below in queue.walk():
                if resource in below.reservation:
                    below.reservation[resource] *= most / reserved
            cut = f"from {_shown(resource, reserved)} to its limit of {_shown(resource, most)}"
            queue.origin.note(f"is guaranteed more than its maximum, so what {queue.path} reserves is cut {cut}.")
    for resource, own in queue.reservation.items():
        if (reserved := queue.reserved(resource)) > own:
            queue.reservation[resource] = reserved
            if own:
                queue.origin.note(f"reserves {_shown(resource, reserved)}, since the queues under it together do.")


def _shown(resource: str, amount: Fraction) -> str:
    return f"{show_amount(resource, _whole({resource: amount})[resource])} {resource}"


def _whole(exact: Exact) -> dict[str, int]:
    """Rounding down keeps the sum of the children within their parent."""
    steps = {resource: MEBIBYTE if resource in ("memory", "disk") else 1 for resource in sorted(exact)}
    return {resource: exact[resource] // step * step for resource, step in steps.items()}


def _add_pools(parent: Queue, access: Access, ceiling: dict[str, int], drafts: list[Draft]) -> None:
    for queue in parent.children:
        own_access, access_keys = access.below(queue.submit_acl, queue.administer_acl, is_top=not parent.path)
        limit = {resource: most for resource, most in _whole(queue.limit).items() if most <= MAX_TOTAL_AMOUNT}
        most = ceiling | {resource: min(amount, ceiling.get(resource, amount)) for resource, amount in limit.items()}
        for_one = {resource: amount * (queue.user_factor or 0) for resource, amount in queue.reservation.items()}
        reservation = {resource: some for resource, some in _whole(queue.reservation).items() if some}
        user_limit = {name: some for name, some in _whole(for_one).items() if 0 < some < most.get(name, inf)}
        keys = stated(
            reservation=manifest_resources(reservation),
            limit=manifest_resources(limit),
            share=plain_number(queue.share),
            user_limit=manifest_resources(user_limit),
            **queue.keys,
        )
        drafts.append(Draft({"kind": "Pool", "name": queue.path, **keys, **access_keys}, queue.origin))
        _add_pools(queue, own_access, most, drafts)

"""What a claimant lacks, on a node or under a limit."""

from collections import Counter, defaultdict
from collections.abc import Collection

from paceline.audit.rules.cluster import OVERCOMMITTED, Amounts, Cluster, Job, Node, Run, add, ancestry, no_amounts
from paceline.events.specs import DEVICE, Resources, device_numbers


def exclusive(run: Run) -> Resources:
    """What nobody else can have while it runs."""
    if run.spec.revocable:
        return {resource: amount for resource, amount in run.need.items() if resource not in OVERCOMMITTED}
    return run.need


class Kept:
    """By node, the room that waits for someone. `promised` surely does; `perhaps` adds what may be kept at home."""

    def __init__(self, cluster: Cluster) -> None:
        self.promised: defaultdict[str, list[Resources]] = defaultdict(list)
        self.perhaps: defaultdict[str, list[Resources]] = defaultdict(list)
        self.resting: defaultdict[str, Amounts] = defaultdict(no_amounts)  # by pool, whose use it is part of
        for job in cluster.promisees:
            for node, need in job.promised:
                self.promised[node].append(need)
        for job, instance, node in cluster.away_from_home():
            self.perhaps[node].append(need := job.spec.group_of(instance).resources)
            for pool in ancestry(job.spec.pool) if job.busy.get(instance) == "resting" else ():
                add(self.resting[pool], need)


def lacking_on(node: Node, needs: list[Resources], staying: Collection[Run] = ()) -> set[str]:
    """The resources that these needs find too little of, once all stopping runs but those `staying` have gone."""
    free, devices = no_amounts(), Counter(dict.fromkeys(node.working_devices(), DEVICE))
    add(free, node.capacity())
    for run in node.runs.values():
        if not run.stopping or run in staying:
            add(free, exclusive(run), -1)
            devices.subtract(dict.fromkeys(device_numbers(run.gpus), min(run.need.get("gpu", 0), DEVICE)))
    for need in needs:
        add(free, need, -1)
    lacking = {resource for need in needs for resource, amount in need.items() if amount and free[resource] < 0}
    return lacking if _devices_take(list(devices.values()), needs) else lacking | {"gpu"}


def repels(cluster: Cluster, job: Job, runs: Collection[Run], nodes: Collection[str]) -> bool:
    """Whether anti-affinity, the job's or theirs, keeps it off one of these nodes while these runs of one job last."""
    other = next(iter(runs)).job
    rules = [rule for rule in job.spec.anti_affinity if other in cluster.meant_by(job, rule.job)]
    rules += [rule for rule in other.spec.anti_affinity if job in cluster.meant_by(other, rule.job)]
    for rule in rules:
        taken = {run.node.label(rule.topology) for run in runs} - {None}
        if any(cluster.nodes[node].label(rule.topology) in taken for node in nodes):
            return True
    return False


def has_unlike_shares(needs: list[Resources]) -> bool:
    """These may fit a node's GPUs in one order and not in another."""
    return len({need.get("gpu", 0) for need in needs} - {0}) > 1


def _devices_take(free: list[int], needs: list[Resources]) -> bool:
    for amount in (need["gpu"] for need in needs if need.get("gpu")):
        for _ in range(-(-amount // DEVICE)):
            snuggest = min((room for room in free if room >= min(amount, DEVICE)), default=None)
            if snuggest is None:
                return False
            free[free.index(snuggest)] -= min(amount, DEVICE)
    return True


def lacking_in_quota(cluster: Cluster, job: Job, need: Resources, freed: list[Run], kept: Kept) -> set[str]:
    """The resources for which a limit above the job, or a reservation that it must stay out of, is in its way."""
    lacking = set()
    for resource in (resource for resource, amount in need.items() if amount):
        for name in ancestry(job.spec.pool):
            pool, inside = cluster.pools[name], [run for run in freed if name in ancestry(run.spec.pool)]
            own = [run for run in inside if run.job.owner == job.owner]
            for limit, key, runs in ((pool.limit, name, inside), (pool.user_limit, (name, job.owner), own)):
                held = cluster.accounts[key].settled(resource) + sum(run.need.get(resource, 0) for run in runs)
                if resource in limit and held + kept.resting[name][resource] + need[resource] > limit[resource]:
                    lacking.add(resource)
        if _kept_out(cluster, job, resource, need[resource] + sum(run.need.get(resource, 0) for run in freed)):
            lacking.add(resource)
    return lacking


def _kept_out(cluster: Cluster, job: Job, resource: str, more: int) -> bool:
    """Whether others' reservations may leave it too little, taking all that are closed to it as idle."""
    own = ancestry(job.spec.pool)
    closed = sum(
        pool.reservation.get(resource, 0)
        for name, pool in cluster.pools.items()
        if name not in own and not (job.spec.preemptible and all(cluster.pools[up].lend for up in ancestry(name)))
    )
    if not closed:
        return False
    used = sum(cluster.accounts[name].settled(resource) for name in cluster.pools if len(ancestry(name)) == 1)
    scopes: list[tuple[int, int | None]] = [(used, cluster.capacity(resource))]
    scopes += [(cluster.accounts[name].settled(resource), cluster.pools[name].limit.get(resource)) for name in own]
    return any(bound is not None and held + closed + more > bound for held, bound in scopes)

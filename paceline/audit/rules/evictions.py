"""What every eviction must respect, and the grounds that need no claim between pools."""

from paceline.audit.rules.claims import Ruling
from paceline.audit.rules.cluster import OVERCOMMITTED, Cluster, Job, Run
from paceline.audit.rules.room import lacking_on


def protection(job: Job, runs: list[Run], rule: str) -> str | None:
    """Why these runs were not to be evicted by anyone. Ask before they are marked as stopping."""
    if any(run.stopping for run in runs):
        return "it was already stopping"
    if rule == "revocable":
        return None if all(run.spec.revocable for run in runs) else "it is not revocable"
    if not all(run.spec.preemptible or run.spec.revocable for run in runs):
        return "it is not preemptible"
    if job.spec.type in ("service", "stateful") and not job.is_gang and (taken := sum(run.ready for run in runs)):
        down = job.size - sum(run.ready for run in job.members()) + taken
        if down > job.spec.max_unavailable:
            return f"it left {down} instances unavailable, over its max_unavailable of {job.spec.max_unavailable}"
    return None


def left_broken(job: Job) -> str | None:
    """Ask once the round is over."""
    left = len(job.members())
    if left and job.is_gang:
        return f"a gang goes whole, and {left} of its members stayed"
    if job.spec.training and 0 < left < job.spec.training.min_instances:
        return f"it was left with {left} instances, below its minimum of {job.spec.training.min_instances}"
    return None


def judge_revocable(runs: list[Run]) -> Ruling:
    nodes = ", ".join(sorted({run.node.spec.name for run in runs}))
    held = " and ".join(resource for resource in OVERCOMMITTED if resource in runs[0].need) or "room"
    return Ruling(True, f"it is revocable, so the {held} that it had on {nodes} could be taken back at any time")


def judge_for_daemon(cluster: Cluster, claimant: Job, runs: list[Run], evicted: set[Run]) -> Ruling:
    name, need = claimant.spec.name, claimant.spec.groups[0].resources
    if claimant.spec.type not in ("daemon", "stateful"):
        return Ruling(False, f"{name} is no daemon")
    homes = {
        cluster.volumes.get((name, instance)) for instance in range(claimant.size) if instance not in claimant.busy
    }
    homes |= {node for instance, node in claimant.homes.items() if instance not in claimant.busy}
    for node in sorted({run.node for run in runs if run.node.spec.name in homes}, key=lambda node: node.spec.name):
        kept = [n for job in cluster.promisees - {claimant} for at, n in job.promised if at == node.spec.name]
        if (lacking := lacking_on(node, [*kept, need], evicted)) and not lacking_on(node, [need]):
            return Ruling(True, f"{name} must run on {node.spec.name}, where it lacked {', '.join(sorted(lacking))}")
    return Ruling(False, f"{name} did not need the room, or still does not fit")

"""What every eviction must respect, and the grounds that need no claim between pools."""

from paceline.audit.rules.claims import Place, Ruling
from paceline.audit.rules.cluster import OVERCOMMITTED, Cluster, Job, Node, Run
from paceline.audit.rules.placements import lendable
from paceline.audit.rules.room import Kept, exclusive, has_unlike_shares, lacking_on, repels
from paceline.events.units import show_amount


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


def judge_revocable(runs: list[Run], evicted: set[Run], kept: Kept) -> Ruling:
    """Whether some node of theirs had less cpu or memory to lend than revocable work held there."""
    for node in _nodes_of(runs):
        name = node.spec.name
        holders = [run for run in node.runs.values() if run.spec.revocable and (not run.stopping or run in evicted)]
        for resource in OVERCOMMITTED:
            held = sum(run.need.get(resource, 0) for run in holders)
            most = lendable(node, resource, sum(n.get(resource, 0) for n in kept.promised[name] + kept.perhaps[name]))
            if held > most and runs[0].need.get(resource):
                shown = f"{show_amount(resource, held)} {resource} on {name}, which had {show_amount(resource, most)}"
                return Ruling(True, f"revocable work held {shown} free or slack")
    return Ruling(False, "its node had room for all its revocable work")


def judge_displacement(
    cluster: Cluster, claimant: Job, runs: list[Run], evicted: set[Run], kept: Kept, places: list[Place]
) -> Ruling:
    """For a daemon on its node, or for any ordinary work that needs what a revocable run really takes."""
    name, revocable = claimant.spec.name, runs[0].spec.revocable
    if not revocable and claimant.spec.type != "daemon":
        return Ruling(False, f"{name} is no daemon")
    if not revocable and not cluster.settings.preemption:
        return Ruling(False, "preemption was paused")
    homes = [(node, job.spec.group_of(n).resources) for job, n, node in cluster.away_from_home() if job is claimant]
    if revocable and repels(cluster, claimant, runs, {node for node, _ in places}):
        return Ruling(True, f"anti-affinity kept {name} away, and revocable work makes way")
    for node in _nodes_of(runs):
        at = node.spec.name
        own = [need for where, need in places or homes if where == at]
        needs = kept.promised[at] + kept.perhaps[at] + (own if places else [])
        lacking = lacking_on(node, needs, evicted) | ({"gpu"} if has_unlike_shares(needs) else set())
        lacking &= {resource for run in runs for resource in exclusive(run)}
        if own and lacking and not lacking_on(node, own) - {"gpu"}:
            why = "revocable work makes way" if revocable else "a daemon is placed before all else"
            return Ruling(True, f"{name} lacked {', '.join(sorted(lacking))} on {at}, and {why}")
    return Ruling(False, f"{name} did not need the room, or still does not fit")


def _nodes_of(runs: list[Run]) -> list[Node]:
    return list(dict.fromkeys(run.node for run in runs))

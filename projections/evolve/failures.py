"""Where runs have failed: what a retry avoids, and the evidence against a node."""

from paceline.events.specs import NODE_LABEL
from paceline.projections.state import Failure, Job, Run, State

INSTANCES_KEPT = 10_000  # of one job
NODES_KEPT = 16  # for each instance; a gang keeps one more for each member
USERS_KEPT = 16  # for each node


def note_failures(state: State, job: Job, runs: list[Run], will_retry: bool) -> None:
    if job.template.type in ("daemon", "stateful"):  # their instances are pinned
        return
    job.failed_on = known = job.failed_on or {}
    for run in runs:
        key, node = job.retry_key(run.instance), state.nodes[run.node]
        if will_retry and node.failing_since is None and not job.rollout:
            node.failing_since = state.cell.seq
            state.changes.nodes.add(run.node)
        if not will_retry or (key not in known and len(known) >= INSTANCES_KEPT):
            known.pop(key, None)
            continue
        nodes = known.setdefault(key, {})
        nodes.pop(run.node, None)
        nodes[run.node] = Failure(state.cell.seq, run.version)
        if len(nodes) > NODES_KEPT + len(job.slots) * job.retries_whole:
            del nodes[next(iter(nodes))]


def note_successes(state: State, job: Job, runs: list[Run]) -> None:
    """A success clears its node of the failures before it, and counts against the nodes that failed its instance."""
    for run in runs:
        since = state.nodes[run.node].failing_since
        if since is not None and since <= run.seq:
            forget_failures(state, run.node)
        if (failed_on := job.rare.failed_on) and not job.retries_whole:
            blame(state, job, run.version, failed_on.pop(run.instance, {}))


def blame(state: State, job: Job, version: int, failures: dict[str, Failure]) -> None:
    """Failures are no evidence if the job has been changed since, or if it chose its nodes itself."""
    spec, now = job.template_at(version), state.cell.time
    if spec.affinity or NODE_LABEL in spec.require or NODE_LABEL in spec.avoid:
        return
    user = job.confined_as(spec) or job.owner  # the owner is free text, so only an admin's word for it counts
    for name, failure in failures.items():
        node = state.nodes.get(name)
        if node and node.failing_since is not None and node.failing_since <= failure.seq and failure.version == version:
            others = [(each, time) for each, time in node.failed_users.items() if each != user]
            node.failed_users = dict([*others, (user, now)][-USERS_KEPT:])
            state.changes.nodes.add(name)


def forget_failures(state: State, name: str) -> None:
    state.nodes[name].failing_since, state.nodes[name].failed_users = None, {}
    state.changes.nodes.add(name)

"""Sets a node aside for a while, when runs fail on it that then succeed elsewhere. Spark calls it excluding a node."""

from collections.abc import Iterable

from paceline.events import decisions as d
from paceline.events.decisions import Reason
from paceline.events.specs import HOUR
from paceline.processors.core.cache.round import Round
from paceline.processors.core.lifecycle.nodes import release_reservations_on
from paceline.projections.state import Job, Run, State

USERS_NEEDED = 3
EVIDENCE_LASTS = EXCLUDED_FOR = HOUR
ONE_NODE_IN = 10


def suspects(job: Job, runs: list[Run]) -> list[str]:
    """The nodes that these runs would count against by succeeding."""
    known = job.failed_on or {}
    return [node for key in {job.retry_key(run.instance): None for run in runs} for node in known.get(key, ())]


def exclude_failing(round_: Round, names: Iterable[str]) -> None:
    state, now = round_.state, round_.now
    most = None
    for name in dict.fromkeys(names):
        node = state.nodes.get(name)
        users = sum(now - time < EVIDENCE_LASTS for time in node.failed_users.values()) if node and node.is_open else 0
        if users >= USERS_NEEDED and len(round_.index.excluded) < (most := most or _most_excluded(state)):
            release_reservations_on(round_, {name})
            text = f"runs of {users} users failed on it and then succeeded elsewhere"
            reason = Reason("failing_runs", text, {"users": users})
            round_.emit(d.NodeExcluded(node=name, until=now + EXCLUDED_FOR, reason=reason))


def end_exclusions(round_: Round) -> None:
    """End those whose time is up. If other nodes have left, end the oldest too, until a tenth remain."""
    nodes = round_.state.nodes
    ends = sorted((each.until or 0, name) for name in round_.index.excluded if (each := nodes[name].exclusion))
    surplus = len(ends) - _most_excluded(round_.state)
    for turn, (until, name) in enumerate(ends):
        if until <= round_.now:
            round_.emit(d.NodeExcluded(node=name, until=None, reason=Reason("expired", "its time is up")))
        elif turn < surplus:
            reason = Reason("too_few_nodes", "no more than a tenth of the nodes may be set aside")
            round_.emit(d.NodeExcluded(node=name, until=None, reason=reason))


def _most_excluded(state: State) -> int:
    return sum(node.in_service for node in state.nodes.values()) // ONE_NODE_IN

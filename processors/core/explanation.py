"""Says why a job waits or where it ran, and what would change that."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.redaction import public_reason
from paceline.events.units import json_resources, show_duration, show_resources
from paceline.events.wire.views import Explanation, JobView, RunView
from paceline.events.wording import show_instances, show_nodes
from paceline.processors.core import quota
from paceline.processors.core.asks import Ask, total, waiting_parts
from paceline.processors.core.census import Census, take_census
from paceline.processors.core.claims import Claim
from paceline.processors.core.course import describe_course
from paceline.processors.core.grounds import whole_entitlements
from paceline.processors.core.lane_kernels import LIVE, NO_ROOM
from paceline.processors.core.lifecycle import unconfirmed_stop
from paceline.processors.core.waiting import blocked_by, show_ask, why_waiting
from paceline.processors.core.world import World
from paceline.projections.state import WAITING, Job

REMEDIES = {
    "pool_limit": "It starts when work in that pool ends, or the limit is raised.",
    "user_limit": "It starts when other work of its owner ends, or `user_limit` is raised.",
    "max_running_jobs": "It starts when one of those ends, or `max_running_jobs` is raised.",
    "reserved": "A reservation for its own pool would let it start.",
}
SINGULAR = {"are": "is", "have": "has", "lack": "lacks"}


def explain_live(world: World, job: Job, whole: bool = True) -> Explanation:
    """Without `whole`, nothing in it quotes the job's manifest."""

    def show(reason: Reason) -> str:
        return (reason if whole else public_reason(reason)).text

    facts: dict[str, Any] = {}
    lines = _running_lines(world, job, show)
    code = job.ending.reason.code if job.ending else None
    if job.ending:
        lines.append(f"It will end as {job.ending.state} once its runs have stopped: {show(job.ending.reason)}.")
        lines += filter(None, [unconfirmed_stop(job)])
    elif WAITING in job.slots and not (job.pace and job.runs):
        code, waiting = _waiting_lines(world, job, facts)
        lines = waiting + lines
    lines += describe_course(world, job)
    if (eviction := job.last_eviction) and not any(run.stop == eviction for run in job.runs.values()):
        lines.append(f"{show_duration(world.now - eviction.since)} ago it was {eviction.reason.text}.")
    if job.resting and not job.ending:
        code, rest = code or "backoff", max(0, min(job.resting.values()) - world.now)
        cause = f": {show(job.failure)}" if job.failure else ""
        lines.append(
            f"{show_instances(sorted(job.resting))} of {job.name} failed{cause}. Next try in {show_duration(rest)}."
        )
    return Explanation(job=job.name, uid=job.uid, state=job.state, code=code, lines=lines, facts=facts)


def explain_ended(job: JobView, runs: list[RunView]) -> Explanation:
    verb = job.state if job.state in ("succeeded", "failed", "expired") else f"was {job.state}"
    lines = [f"{job.name} {verb}{f': {job.reason}' if job.reason else ''}".rstrip(".") + "."]
    if runs and job.started is not None:
        waited = show_duration(round((job.started - job.submitted) * 1e6))
        lines.append(f"It waited {waited}, and ran on {show_nodes([run.node for run in runs])}.")
    setbacks = Counter((run.outcome, run.reason) for run in runs if run.outcome != "succeeded")
    for (outcome, reason), count in setbacks.most_common(5):
        lines.append(f"{count} run{'s' * (count > 1)} ended as {outcome}: {reason}.")
    facts = {"nodes": sorted({run.node for run in runs}), "outcomes": dict(Counter(run.outcome for run in runs))}
    return Explanation(job=job.name, uid=job.uid, state=job.state, code=job.code, lines=lines, facts=facts)


def _running_lines(world: World, job: Job, show: Callable[[Reason], str]) -> list[str]:
    runs = [run for run in job.runs.values() if not run.stop]
    lines = []
    if runs:
        since = show_duration(world.now - runs[0].started)
        where = show_nodes([run.node for run in runs])
        lines.append(f"{job.name} has run {show_instances([run.instance for run in runs])} on {where} for {since}.")
    stopping = Counter(show(run.stop.reason) for run in job.runs.values() if run.stop)
    return lines + [
        f"{count} of its runs {'are' if count > 1 else 'is'} stopping: {why}." for why, count in stopping.items()
    ]


def _waiting_lines(world: World, job: Job, facts: dict[str, Any]) -> tuple[str, list[str]]:
    account, spec = world.accounts[job.id], job.spec
    parts = [] if spec.revocable else waiting_parts(world.state, job, world.fleet.columns)
    waited = show_duration(world.now - job.waiting_since)
    if not parts or world.state.cell.settings.paused:
        reason = why_waiting(world, account)
        live = [world.state.jobs[earlier].name for earlier in job.after if earlier in world.state.jobs]
        text = f"it starts once {', '.join(live)} succeeded" if live and spec.after else reason.text
        return reason.code, [f"{job.name} has waited {waited}: {text}."]
    ask = account.tickets[0].ask if account.tickets else Ask(job, tuple(parts if spec.gang else parts[:1]), spec.gang)
    more = "" if spec.gang or ask.parts[0].size == 1 else f"{ask.parts[0].size} instances of "
    lines = [
        f"{job.name} has waited {waited} for {more}{show_ask(job, ask)}{f' in one {spec.within}' * bool(spec.within)}."
    ]
    census = take_census(world, job, ask.parts[0].group)
    facts |= {"nodes": len(world.fleet), "obstacles": census.obstacles, "fitting": len(census.fitting)}
    if job.id in world.promised or not account.tickets:
        code = why_waiting(world, account).code
        remedy = "It starts when a node that suits it joins; until then it holds nobody up."
        return code, lines + (list(_kept_lines(world, job)) if job.kept else [_census_line(world, census, ask), remedy])
    status = quota.startable(world, ask)[1]
    reason = blocked_by(world, ask, NO_ROOM if status == LIVE else status)
    lines.append(_pool_line(world, ask, facts) + (", so the pool is not the cause." if status == LIVE else "."))
    if reason.code in REMEDIES:
        lines.append(f"It cannot start, as {reason.text}. {REMEDIES[reason.code]}")
    lines.append(_census_line(world, census, ask))
    return reason.code, [*lines, *_kept_lines(world, job), *_claim_lines(world, ask)]


def _pool_line(world: World, ask: Ask, facts: dict[str, Any]) -> str:
    ledger, pool, columns = world.ledger, ask.job.spec.pool, world.fleet.columns
    asked = total(ask.least) > 0
    entitled = columns.resources(whole_entitlements(ledger)[ledger.index[pool]] * asked)
    used = columns.resources(ledger.standing().use[ledger.index[pool]] * asked)
    facts |= {"entitlement": json_resources(entitled), "used": json_resources(used)}
    return f"{pool} is entitled to {show_resources(entitled)} and uses {show_resources(used)}"


def _census_line(world: World, census: Census, ask: Ask) -> str:
    if not len(world.fleet):
        return "No node has joined yet."
    clauses = []
    for obstacle, count in census.obstacles.items():
        verb, _, rest = obstacle.partition(" ")
        clauses.append(f"{count} {SINGULAR[verb] if count == 1 else verb} {rest}")
    if census.fitting:
        enough = f", with room for {census.room} of its {ask.parts[0].size}" if ask.whole else ""
        clauses.append(
            f"{len(census.fitting)} fit{'s' * (len(census.fitting) == 1)} ({show_nodes(census.fitting)}){enough}"
        )
    return f"Of {len(world.fleet)} node{'s' * (len(world.fleet) > 1)}: {', '.join(clauses)}."


def _kept_lines(world: World, job: Job) -> Iterator[str]:
    kept, holder = job.kept, world.holders.get(world.ledger.index[job.spec.pool])
    place = show_nodes(kept.nodes) if kept and kept.nodes else "room under its pool's limit"
    if kept and kept.kind == "promise":
        yield f"Room is promised to it on {place}. It starts once the runs in its way have stopped."
    elif kept and kept.start is not None:
        runs = world.fleet.runs
        last = runs["id"][runs["ends"] == kept.start]
        cause = (
            f", when {world.state.jobs[world.state.runs[last[0]].job].name} reaches its time limit" if len(last) else ""
        )
        yield f"It holds {place}, expected free in {show_duration(max(0, kept.start - world.now))}{cause}."
    elif kept:
        yield f"It holds {place}, until a time unknown. With a `time_limit` on the work there, others could backfill."
    elif job.no_hold_until > world.now:
        rest = show_duration(job.no_hold_until - world.now)
        yield f"Its hold lapsed, and rests for {rest}: the work in its way did not end. Give that a `time_limit`."
    elif holder:
        start = holder.kept and holder.kept.start
        window = (
            f" A `time_limit` under {show_duration(start - world.now)} may let it backfill."
            if start and start > world.now
            else ""
        )
        yield f"{holder.name} is ahead of it and has the pool's hold.{window}"


def _claim_lines(world: World, ask: Ask) -> Iterator[str]:
    settings, claim = world.state.cell.settings, Claim(world, ask, whole_entitlements(world.ledger))
    if ask.restarting:
        yield "It starts again once its other members have stopped."
    elif claim.pursue() and claim.evictions:
        victims = show_nodes([victim.job.name for victim, _ in claim.evictions])
        due = max(0, ask.job.waiting_since + settings.preempt_after - world.now)
        when = f"in {show_duration(due)}" if settings.preemption else "but preemption is paused"
        yield f"It has a claim by {claim.evictions[0][1].code} that evicts {victims}, {when}."
    elif np.any(world.fleet.runs["evictable"]):
        yield "It can evict nobody. A higher `priority`, or a reservation for its pool, could give it a claim."

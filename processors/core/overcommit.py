"""Revocable work: it fills what others leave unused, and makes way the moment they want it."""

from collections.abc import Hashable
from heapq import heapify, heappop, heappush

import numpy as np

from paceline.events.decisions import Reason
from paceline.events.units import show_amount
from paceline.processors.core.asks import Ask, total, waiting_parts
from paceline.processors.core.fitting import Search
from paceline.processors.core.lifecycle import stop_runs
from paceline.processors.core.nodes import runs_on
from paceline.processors.core.pool_tree import lineage
from paceline.processors.core.promises import start_runs
from paceline.processors.core.quota import times_within
from paceline.processors.core.score_kernels import SPREAD, WRONG_KIND
from paceline.processors.core.share_kernels import UNLIMITED
from paceline.processors.core.tables import ALL_HOLDS, GPU, MANY, NOBODY, SLACK_COLUMNS, TASKS, Ints, Sight
from paceline.processors.core.world import World
from paceline.projections.state import Job


def overcommit(world: World, anything_freed: bool) -> None:
    slack, agenda = world.slack, world.agenda
    if slack.runs:
        spare = slack.spare()
        for node in np.flatnonzero((spare < 0).any(axis=1)).tolist():
            _make_way(world, world.fleet.names[node], spare[node])
    world.sync()
    if agenda.revocable and (anything_freed or slack.changed or agenda.revocable_changed):
        _fill(world)
    slack.changed = agenda.revocable_changed = False


def _make_way(world: World, node: str, spare: Ints) -> None:
    """Evict the lowest priorities, and of those the youngest, until the rest fit."""
    jobs, vector = world.state.jobs, world.fleet.columns.vector
    revocable = [run for run in runs_on(world, node) if jobs[run.job].spec.revocable]
    amounts = {run.id: vector(jobs[run.job].resources_of(run))[SLACK_COLUMNS] for run in revocable}
    spare = spare + sum(amounts[run.id] for run in revocable if run.stop)
    short, chosen = {world.fleet.columns.names[c]: -int(spare[c]) for c in np.flatnonzero(spare < 0)}, []
    for run in sorted(revocable, key=lambda run: (jobs[run.job].spec.priority, jobs[run.job].spec.gang, -run.id)):
        if not run.stop and amounts[run.id][spare < 0].any():
            chosen.append(run)
            spare = spare + amounts[run.id]
    for run in reversed(chosen[:-1]):
        if (spare >= amounts[run.id]).all():
            chosen.remove(run)
            spare = spare - amounts[run.id]
    lacks = ", ".join(f"{show_amount(resource, amount)} {resource}" for resource, amount in short.items())
    numbers = {f"short.{resource}": amount for resource, amount in short.items()}
    reason = Reason("revocable", f"evicted as {node} was {lacks} short once other work needed its room", numbers)
    for job in (jobs[number] for number in dict.fromkeys(run.job for run in chosen)):
        own = job.runs.values() if job.spec.gang else [run for run in chosen if run.job == job.id]
        stop_runs(world, job, own, "preempted", reason)


def _fill(world: World) -> None:
    """The pool with the least revocable cpu goes next; within it, by priority and then submission."""
    lines, keys = world.agenda.revocable, list(world.agenda.revocable)

    def turn(index: int) -> tuple[float, tuple[int, int], int]:
        first = lines[keys[index]][0]
        return world.slack.by_pool[world.state.jobs[first[1]].spec.pool][0], first, index

    def pool_of(key: Hashable) -> str:
        return world.state.jobs[lines[key][0][1]].spec.pool

    share = 2 * len({pool_of(key) for key in keys}) - 1
    heap = [turn(index) for index in range(len(keys))]
    heapify(heap)
    while heap:
        index = (waited := heappop(heap))[2]
        if keys[index] not in lines:
            continue
        if turn(index) == waited and not _start(world, world.state.jobs[waited[1][1]], share):
            continue
        world.sync()
        if keys[index] in lines:
            heappush(heap, turn(index))


def _start(world: World, job: Job, share: int) -> bool:
    parts, gang = waiting_parts(world.state, job, world.fleet.columns), job.spec.gang
    if not parts or (gang and job.runs):
        return False
    for ask in [Ask(job, tuple(parts), True)] if gang else [Ask(job, (part,), False) for part in parts]:
        most = _within_slack_limits(world, ask)
        sized = ask.parts if gang else (ask.parts[0]._replace(size=min(most, ask.parts[0].size)),)
        # Its cpu and memory are given back at once, so only a hold on anything else is in its way.
        amounts = total(sized)
        lifted = NOBODY if amounts[GPU] or amounts[TASKS + 1 :].any() else ALL_HOLDS
        keeps_off_gpus = world.state.cell.settings.placement == "tight" and not amounts[GPU]
        bias = np.where(world.fleet.nodes["gpus"] > 0, WRONG_KIND, 0.0) if keeps_off_gpus else None
        with world.slack.as_free_room():
            search = Search(job, sized, gang, Sight(lifted=lifted), SPREAD, 1 if gang else share, bias=bias)
            spots = world.fitter.find(search) if most else []
        if spots:
            start_runs(world, job, spots, "slack")
            return True
    return False


def _within_slack_limits(world: World, ask: Ask) -> int:
    most, names = MANY, world.fleet.columns.names
    for pool in lineage(ask.job.spec.pool):
        if limit := world.state.pools[pool].spec.slack_limit:
            allowed = np.array([limit.get(resource, UNLIMITED) for resource in names], float)
            most = min(most, times_within(total(ask.least), allowed - world.slack.by_pool[pool]))
    return most

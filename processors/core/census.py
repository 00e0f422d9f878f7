"""Sorts the nodes by the first thing that keeps one instance off each."""

from typing import NamedTuple

import numpy as np

from paceline.events.units import show_amount
from paceline.processors.core.tables import ALL_HOLDS, MANY, TASKS, Flags, Sight
from paceline.processors.core.world import World
from paceline.projections.state import Job


class Census(NamedTuple):
    obstacles: dict[str, int]  # what the nodes do, as in `3 are lost`, and how many
    fitting: list[str]
    room: int  # in instances


def take_census(world: World, job: Job, group: int) -> Census:
    fleet, spec, labels = world.fleet, job.spec, world.fleet.labels
    resources, count = spec.groups[group].resources, len(fleet)
    need, left = fleet.columns.vector(resources), np.ones(count, bool)
    obstacles: dict[str, int] = {}

    def rule_out(obstacle: str, which: Flags) -> None:
        if found := int((left & which).sum()):
            obstacles[obstacle] = found
        left[which] = False

    nodes = world.state.nodes.values()
    require, avoid, *_ = selector = labels.selector(job)
    rule_out("are lost", np.array([not node.up for node in nodes], bool))
    rule_out("are drained or cordoned", np.array([not node.is_open for node in nodes], bool))
    rule_out(
        "have no container runtime" if selector.some_image else "are only for containers", ~labels.can_run(selector)
    )
    for cause in sorted({node.spec.admins_only for node in nodes} - {""}) if selector.confined else ():
        unable = np.array([node.spec.admins_only == cause for node in nodes], bool)
        rule_out(f"are only for admins' jobs, being unable to confine a user's ({cause.rstrip('.')})", unable)
    for key, values in require:
        rule_out(f"lack the label {key}={'|'.join(values)}", ~labels.has(key, values))
    for key, values in avoid:
        rule_out(f"have the label {key}={'|'.join(values)}", labels.has(key, values))
    rule_out("are dedicated to other work", ~labels.matching(selector))
    for resource, amount in sorted(resources.items(), key=lambda item: item[0] != "gpu"):
        column = fleet.columns.index.get(resource)
        has = np.zeros(count) if column is None else fleet.tables.capacity[:count, column]
        rule_out(f"have no {resource}", has == 0)
        rule_out(f"have less than {show_amount(resource, amount)} {resource} in all", has < amount)
    sight = Sight(ends=spec.time_limit + world.now) if spec.time_limit else Sight()
    bounds = world.fitter.bounds(job, spec.gang, sight)
    rule_out("are not near or away from the jobs that it names", bounds.caps == 0)
    for key, domains, quota in zip(spec.max_per, bounds.domains, bounds.left, strict=True):
        rule_out(f"are at its most of {spec.max_per[key]} per {key}", quota[domains] < 1)
    for resource, amount in sorted(resources.items(), key=lambda item: item[0] != "gpu") if left.any() else ():
        free = fleet.tables.free[:count, fleet.columns.index[resource]]
        rule_out(f"have less than {show_amount(resource, amount)} {resource} free", free < amount)
    rule_out("have no task slot free", fleet.tables.free[:count, TASKS] < 1)
    caps = left * min(MANY, job.instances)
    unheld = world.fitter.room_by_node(need, caps, Sight(lifted=ALL_HOLDS))
    rule_out("have no device free enough, or their room is promised", unheld == 0)
    own_hold = world.ledger.index[spec.pool] if job.kept else sight.lifted
    room = world.fitter.room_by_node(need, caps, sight._replace(lifted=own_hold))
    rule_out("are held for other jobs", room == 0)
    return Census(obstacles, [fleet.names[node] for node in np.flatnonzero(left)], int(room[left].sum()))

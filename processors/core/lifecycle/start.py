"""Starting runs on the nodes that were chosen for them."""

from paceline.events import decisions as d
from paceline.processors.core.cache.round import Round
from paceline.processors.core.cluster.nodes import Cluster
from paceline.processors.core.fit.search import Placement
from paceline.processors.core.jobs.asks import first_waiting
from paceline.projections.state import Job


def start_runs(
    round_: Round, cluster: Cluster, job: Job, placements: list[Placement], rule: str, chosen: list[int] | None = None
) -> None:
    """Start the `chosen` instances of one group, or else the first that wait."""
    instances: list[int] = []
    nodes: list[str] = []
    gpus: list[int] = []
    for placement in sorted(placements, key=lambda placement: placement.group):
        count = len(placement.nodes)
        instances += chosen[:count] if chosen else first_waiting(round_.state, job, placement.group, count)
        nodes += map(cluster.names.__getitem__, placement.nodes.tolist())
        gpus += placement.gpus.tolist()
    record_runs(round_, job, instances, nodes, gpus, rule)


def record_runs(round_: Round, job: Job, instances: list[int], nodes: list[str], gpus: list[int], rule: str) -> None:
    if job.template.type == "stateful":
        known, first = round_.state.volumes_of(job), round_.state.cell.next_run
        volumes = [
            d.Volume(
                id=run, name=job.name, instance=instance, pool=job.template.pool, node=node, principal=job.principal
            )
            for run, (instance, node) in enumerate(zip(instances, nodes, strict=True), first)
            if instance not in known
        ]
        if volumes:
            round_.emit(d.VolumesCreated(volumes=volumes))
    round_.emit(
        d.RunsPlaced(
            job=job.id,
            version=job.version,
            first_run=round_.state.cell.next_run,
            instances=instances,
            nodes=nodes,
            gpus=gpus if any(gpus) else [],
            rule=rule,
        )
    )

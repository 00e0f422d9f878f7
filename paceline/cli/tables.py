"""Jobs, runs, nodes and pools as tables."""

from collections import defaultdict
from collections.abc import Iterator

from paceline.cli.output import print_table
from paceline.cli.show import in_order, show_amounts, show_pairs, show_quantity, show_seconds, show_use
from paceline.events.specs import NODE_LABEL, parent_pool
from paceline.projections.views import JobView, NodeView, PoolView, RunView


def _lasted(start: float | None, end: float | None, now: float) -> str:
    return "" if start is None else show_seconds((now if end is None else end) - start)


def print_jobs(jobs: list[JobView], now: float) -> None:
    rows = [
        (
            job.name,
            job.state,
            job.pool,
            job.running,
            f"{job.succeeded}/{job.instances}",
            show_amounts(job.resources),
            show_seconds(max(now - job.submitted, 0) // 1),
            _lasted(job.started, job.finished, now),
            job.reason,
        )
        for job in jobs
    ]
    print_table(("name", "state", "pool", "running", "done", "each", "age", "ran", "reason"), rows)


def print_runs(runs: list[RunView], now: float) -> None:
    rows = [
        (
            run.instance,
            run.attempt,
            run.node,
            ",".join(map(str, run.gpus)),
            run.outcome or run.state,
            _lasted(run.start, run.end, now),
            run.exit_code,
            run.reason,
        )
        for run in runs
    ]
    print_table(("instance", "attempt", "node", "gpus", "state", "ran", "exit", "reason"), rows)


def print_nodes(nodes: list[NodeView]) -> None:
    resources = in_order(resource for node in nodes for resource in node.resources)
    rows = [
        (
            node.name,
            node.state,
            node.runs,
            *(show_use(resource, node.used, node.resources) for resource in resources),
            show_pairs({key: value for key, value in node.labels.items() if key != NODE_LABEL}),
            show_pairs(node.taints),
        )
        for node in nodes
    ]
    print_table(("name", "state", "runs", *resources, "labels", "taints"), rows)


def print_pools(pools: list[PoolView]) -> None:
    """A tree, with a line for each resource that a pool reserves, limits, uses or waits for."""
    children: dict[str, list[PoolView]] = defaultdict(list)
    names = {pool.name for pool in pools}
    tops: list[PoolView] = []
    for pool in sorted(pools, key=lambda pool: pool.name):
        parent = parent_pool(pool.name)
        (children[parent] if parent in names and parent != pool.name else tops).append(pool)

    def rows(pool: PoolView, label: str, indent: str) -> Iterator[tuple[object, ...]]:
        below = children[pool.name]
        stopped = " (stopped)" if pool.state == "stopped" else ""
        lead: tuple[object, ...] = (label + stopped, f"{pool.share:g}", pool.jobs)
        for amounts in _pool_amounts(pool):
            yield (*lead, *amounts)
            lead = (indent + ("│" if below else " "), " ", " ")
        for child in below:
            branch, trunk = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from rows(child, indent + branch + child.name, indent + trunk)

    headers = ("pool", "share", "jobs", "resource", "reservation", "limit", "entitlement", "used", "demand")
    print_table(headers, [row for top in tops for row in rows(top, top.name, "")])


def _pool_amounts(pool: PoolView) -> list[tuple[str, ...]]:
    active = [resource for amounts in (pool.used, pool.demand) for resource, amount in amounts.items() if amount]
    columns = (pool.reservation, pool.limit, pool.entitlement, pool.used, pool.demand)
    lines = [
        (resource, *(show_quantity(resource, column.get(resource)) for column in columns))
        for resource in in_order([*pool.reservation, *pool.limit, *active])
    ]
    return lines or [("",) * (1 + len(columns))]

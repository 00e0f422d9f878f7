"""One workload under several training policies."""

from msgspec import Struct
from msgspec.structs import replace

from paceline.events.inputs import SetPool
from paceline.events.specs import DEFAULT_POOL, Policy, PoolSpec
from paceline.simulator.report import Report, completions, p95
from paceline.simulator.scenario import Scenario, Step, Submit


class Result(Struct):
    """Times are seconds. The completions are those of the jobs that succeeded."""

    policy: Policy
    jobs: int
    succeeded: int
    mean_completion: float | None
    p95_completion: float | None
    max_completion: float | None
    mean_wait: float | None
    makespan: float | None
    resizes: int
    preemptions: int


def training_jobs(scenario: Scenario) -> set[str]:
    specs = (step.action.request.spec for step in scenario.timeline if isinstance(step.action, Submit))
    return {spec.name for spec in specs if spec.training}


def under_policy(scenario: Scenario, policy: Policy) -> Scenario:
    """Every pool has this policy throughout."""

    def changed(step: Step) -> Step:
        action = step.action
        if isinstance(action, SetPool):
            return replace(step, action=replace(action, spec=replace(action.spec, policy=policy)))
        return step

    pools = scenario.pools
    if DEFAULT_POOL not in (pool.name for pool in pools):
        pools = (PoolSpec(name=DEFAULT_POOL), *pools)
    pools = tuple(replace(pool, policy=policy) for pool in pools)
    return replace(scenario, pools=pools, timeline=tuple(map(changed, scenario.timeline)))


def result_of(policy: Policy, scenario: Scenario, report: Report) -> Result:
    spans, summary, training = completions(report.jobs).values(), report.summary, training_jobs(scenario)
    changes = {  # a report has no resizes, but each is an instant within a job's life at which runs start or end
        (run.job, time)
        for run in report.runs
        if run.job in training and run.start != run.end
        for time in (run.start, run.end)
        if time not in (None, report.jobs[run.job].started, report.jobs[run.job].finished)
    }
    return Result(
        policy=policy,
        jobs=len(report.jobs),
        succeeded=len(spans),
        mean_completion=summary.mean_completion,
        p95_completion=p95(spans) if spans else None,
        max_completion=max(spans, default=None),
        mean_wait=summary.mean_wait,
        makespan=summary.makespan,
        resizes=len(changes),
        preemptions=summary.preemptions,
    )

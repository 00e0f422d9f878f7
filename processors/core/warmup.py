"""A few rounds of inputs that reach every kernel."""

from collections.abc import Iterator

from paceline.events import inputs as i
from paceline.events.specs import DAY, DEVICE, Group, JobSpec, NodeSpec, Policy, PoolSpec, Training

POLICIES_WITH_KERNELS: tuple[Policy, ...] = ("soonest", "afs-l")


def warm_up_rounds() -> Iterator[list[i.InputEvent]]:
    yield [i.NodesUp(nodes=[NodeSpec(name="node", resources={"cpu": 2, "memory": 4, "gpu": 14 * DEVICE})])]
    yield [i.SubmitJob(spec=JobSpec(name="simple", groups=(Group(),)))]
    memory = {"memory": 4}
    yield [i.SetPool(spec=PoolSpec(name="/limited", limit=memory, max_running_jobs=3))]
    yield [i.SubmitJob(spec=_limited(each)) for each in (2, 3, 1)]  # the last is behind a top job
    yield [i.SetPool(spec=PoolSpec(name="/limited", limit=memory, user_limit=memory))]
    groups = Group(name="large", resources={"cpu": 1}), Group(name="small")
    for priority in range(3):  # the last gang has to wait and evict
        yield [i.SubmitJob(spec=JobSpec(name=f"gang-{priority}", priority=priority, gang=True, groups=groups))]
    yield [i.SubmitJob(spec=JobSpec(name="top-job", groups=groups[:1]))]
    yield [i.Wake()]
    for policy in POLICIES_WITH_KERNELS:
        yield [i.SetPool(spec=PoolSpec(name=f"/{policy}", policy=policy, limit={"gpu": 7 * DEVICE}))]
        yield [i.SubmitJob(spec=_training(policy, number)) for number in range(2)]
    yield [i.NodesSilent(nodes=["node"])]


def _limited(memory: int) -> JobSpec:
    groups, limit = (Group(resources={"memory": memory}),), DAY // memory
    return JobSpec(name=f"limited-{memory}", pool="/limited", groups=groups, time_limit=limit, max_per={"node": 1})


def _training(policy: Policy, number: int) -> JobSpec:
    """Its speed rises in steps, so that no greedy division is known to be the best."""
    hints = Training(max_instances=5, work=DAY, sizes=(1, 2, 4, 5), speedups=(1.0, 1.1, 1.2, 5.0))
    groups = (Group(resources={"gpu": DEVICE}),)
    return JobSpec(name=f"{policy}-{number}", type="training", pool=f"/{policy}", groups=groups, training=hints)

"""A Kubeflow job as a whole: its roles, which of them ends it, and its run policy."""

from collections.abc import Callable

from paceline.events.fields import integer
from paceline.events.limits import MAX_RETRIES
from paceline.events.manifests.training import annotated_curve
from paceline.events.manifests.values import pool_name
from paceline.events.units import manifest_resources
from paceline.importers.foreign import values
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.kubeflow import elastic
from paceline.importers.foreign.kubeflow.pods import Pod
from paceline.importers.foreign.kubeflow.references import for_agent
from paceline.importers.foreign.kubeflow.roles import KINDS, Role, read_roles
from paceline.importers.foreign.result import Draft, Manifest, stated

USUAL_RETRIES = 6  # a Kubernetes Job's

_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_SSH = "starts its workers over SSH, from a hostfile, and only Kubeflow's operator provides those."

Roles = dict[str, Role]


def convert_job(root: Key) -> Draft:
    kind = root["kind"].require(values.choice(*KINDS))
    spec, metadata = root["spec"], root["metadata"]
    roles = read_roles(spec, kind, is_v2="/v2" in root["apiVersion"].read(values.word, ""))
    name = metadata["name"].read(values.word) or metadata["generateName"].read(values.word, "").rstrip("-")
    if not name:
        raise metadata["name"].error("is missing.")
    labels = {key.name: key for key in metadata["labels"].entries()}
    scheduling = spec["runPolicy"]["schedulingPolicy"] or spec["schedulingPolicy"]
    queue = scheduling["queue"] or (labels.pop(_QUEUE_LABEL) if _QUEUE_LABEL in labels else None)

    def ours(name: str) -> Key:
        """A setting of scheduler mode, which may be an annotation or a label."""
        annotation = metadata["annotations"][f"paceline/{name}"]
        return annotation or labels.pop(annotation.name, annotation)

    if kind == "TFJob":
        body = _tensorflow_job(spec, roles)
    else:
        body = (_mpi_job if kind == "MPIJob" else _pytorch_job)(spec, roles, ours)
    total = body.get("min_instances") or sum(role.replicas for role in roles.values())
    if scheduling["minAvailable"].read(values.count, total) not in (total, total + (kind == "MPIJob")):
        scheduling["minAvailable"].drop(f"the job starts with {total} instances or none")
    manifest = stated(
        kind="Job",
        name=values.fit_name(name, metadata),
        pool=ours("pool").read(pool_name),
        **body,
        **_run_policy(spec, roles, ours("time-limit")),
        preemptible=ours("preemptible").read(values.flag),
        training=_hints(ours("work"), ours("speedup")) if "min_instances" in body else None,
        labels=values.labels(labels.items()),
    )
    return Draft(manifest, root, queue)


def _hints(work: Key, speedup: Key) -> Manifest:
    return stated(work=work.read(values.word), speedup=speedup.read(annotated_curve))


def _run_policy(spec: Key, roles: Roles, time_limit: Key) -> Manifest:
    """Older versions have these keys in the spec itself."""
    policy = spec["runPolicy"]
    retries = (policy["backoffLimit"] or spec["backoffLimit"]).read(integer(0, 2**31 - 1))
    deadline = policy["activeDeadlineSeconds"] or spec["activeDeadlineSeconds"]
    restarting = [role for role in roles.values() if role.restarts]
    if retries is None and restarting:
        retries = USUAL_RETRIES
        restarting[0].key.note(f"restarts on failure, with no backoffLimit. The job gets `retries: {retries}`.")
    if policy["suspend"].peek(values.flag) is False:
        policy["suspend"].accept()
    return stated(
        retries=min(retries or 0, MAX_RETRIES) or None,
        time_limit=time_limit.read(values.word) or deadline.read(values.count) or None,
    )


def _mpi_job(spec: Key, roles: Roles, ours: Callable[[str], Key]) -> Manifest:
    if "launcher" not in roles:
        raise spec["mpiReplicaSpecs"].error("has no Launcher.")
    launcher, worker = roles["launcher"], roles.get("worker")
    if worker is None:
        return _gang(roles, "launcher")
    slots = spec["slotsPerWorker"].read(elastic.size, 1)
    if slots > 1:
        spec["slotsPerWorker"].note("counts for the job's size, but agents give each instance one slot.")
    launcher.key.note(_SSH)
    sizes = elastic.annotated(ours, elastic.horovod_sizes(launcher.pod, worker.replicas, slots), worker.replicas)
    if sizes is None:
        if not (worker.pod.command or worker.pod.args):
            worker.pod.command = ["sleep", "infinity"]
            worker.pod.container.note("has no command, so it only holds its place.")
        return _gang(roles, "launcher")
    first, rest = launcher.pod, worker.pod
    for name in ("command", "args"):
        rest.container[name].drop("the workers run what the launcher starts")
    first.container["resources"].drop("the launcher runs inside the first worker")
    if first.image != rest.image:
        first.container["image"].drop("the launcher runs inside the first worker")
    for name in first.env.keys() & rest.env.keys():
        if first.env[name] != rest.env[name]:
            rest.container["env"].note(f"sets {name}, which is not carried over: the launcher's value holds.")
    if "workdir" in first.shared:
        rest.shared.setdefault("workdir", first.shared["workdir"])
    body = _instance(rest) | {
        "command": elastic.horovod_command(first, sizes.least * slots),
        "env": rest.env | first.env,
    }
    body.pop("args", None)
    return sizes.keys(first.container) | {"image": rest.image} | body | _shared(worker, roles)


def _pytorch_job(spec: Key, roles: Roles, ours: Callable[[str], Key]) -> Manifest:
    policy = spec["elasticPolicy"]
    processes = spec["nprocPerNode"] or policy["nProcPerNode"]
    torchrun = stated(
        PET_NPROC_PER_NODE=processes.read(values.word), PET_MAX_RESTARTS=policy["maxRestarts"].read(values.word)
    )
    for role in roles.values():
        role.pod.env = torchrun | role.pod.env
    if not policy:
        return _gang(roles, "master" if "master" in roles else "worker")
    if policy["rdzvBackend"].peek(values.word) == "c10d":
        policy["rdzvBackend"].accept()
    worker = roles.get("worker") or roles["master"]
    body = _instance(worker.pod)
    master = roles.get("master", worker)
    if (_instance(master.pod), master.pod.image) != (body, worker.pod.image):
        master.key["template"].drop("a training job's instances are all alike, so the master is one more worker")
    sizes = elastic.pytorch_sizes(policy, sum(role.replicas for role in roles.values()))
    sizes = elastic.annotated(ours, sizes, sizes.wanted) or sizes
    return sizes.keys(policy) | {"image": worker.pod.image} | body | _shared(worker, roles)


def _tensorflow_job(spec: Key, roles: Roles) -> Manifest:
    live = [name for name, role in roles.items() if role.replicas]
    lead = next((name for name in ("chief", "master", "worker") if name in live), "")
    waits_for_all = spec["successPolicy"].read(values.word) == "AllWorkers"
    if lead == "worker" and roles[lead].replicas > 1 and not waits_for_all:
        roles[lead].key.note("ends the job once all workers have ended, and not once worker 0 has.")
    return _gang(roles, lead)


def _instance(pod: Pod) -> Manifest:
    words = for_agent(pod.command + pod.args, pod.env, pod.container)
    if not pod.resources:
        pod.container.note("states no resources, so its instances ask for none.")
    return stated(
        resources=manifest_resources(pod.resources), **{"command" if pod.command else "args": words}, env=pod.env
    )


def _gang(roles: Roles, lead: str) -> Manifest:
    for role in roles.values():
        if not role.replicas:
            role.key.drop("it has no replicas")
    live = {name: role for name, role in roles.items() if role.replicas}
    if not live:
        raise next(iter(roles.values())).key["replicas"].error("is 0, so there is nothing to run.")
    main = live.get("worker") or next(iter(live.values()))
    for role in live.values():
        if "workdir" in role.pod.shared and role.name == lead:
            main.pod.shared.setdefault("workdir", role.pod.shared["workdir"])
    keys = {"gang": True, "image": main.pod.image}
    if list(live) == ["worker"]:
        return keys | {"instances": main.replicas} | _instance(main.pod) | _shared(main, live)
    groups, overrides, first = [], [], 0
    for name, role in live.items():
        leads = name == lead and len(live) > 1
        groups.append({"name": name, "instances": role.replicas} | _instance(role.pod) | stated(leads=leads or None))
        if role.pod.image != main.pod.image:
            overrides.append({"instances": f"{first}-{first + role.replicas - 1}", "image": role.pod.image})
        first += role.replicas
    return keys | stated(groups=groups, overrides=overrides) | _shared(main, live)


def _shared(main: Role, roles: Roles) -> Manifest:
    """The keys that a manifest has once for all its instances, taken from the workers."""
    shared = {name: value for name, (value, _) in main.pod.shared.items()}
    secrets: dict[str, Manifest] = {}
    for role in (main, *roles.values()):
        for name, (value, key) in role.pod.shared.items():
            if shared.get(name) != value:
                key.drop(f"all instances share one `{name}`, and that of the {main.name} holds")
        for name in shared.keys() - role.pod.shared.keys():
            main.pod.shared[name][1].note(f"holds for the {role.name} too.")
        for secret in role.pod.secrets:
            if secrets.setdefault(secret["env"], secret) != secret:
                role.pod.container["env"].note(f"fills {secret['env']} from another secret, which is not carried over.")
    return shared | stated(secrets=list(secrets.values()))

"""A job's config (v0), or a stateless job's spec (v1alpha)."""

from itertools import pairwise

from paceline.events import limits
from paceline.events.fields import integer
from paceline.events.manifests import provisions
from paceline.importers.foreign import values
from paceline.importers.foreign.keys import Key
from paceline.importers.foreign.peloton.checks import probe
from paceline.importers.foreign.peloton.constraints import placement
from paceline.importers.foreign.peloton.fields import enum, named_values
from paceline.importers.foreign.peloton.pools import identifier
from paceline.importers.foreign.peloton.tasks import Ports, Task
from paceline.importers.foreign.result import Draft, Manifest, stated

_type = enum("batch", "service", "daemon")
_preemption = enum("", "preemptible", "non_preemptible")
_instances = integer(0, limits.MAX_INSTANCES)
_priority = integer(0, limits.MAX_PRIORITY)
_OWNERS = {"owner": "owner", "owning-team": "owningteam"}


def convert_job(job: Key) -> Draft:
    is_stateless = bool(job["defaultspec"] or job["instancespec"])
    job_type = job["type"].read(_type, "service" if is_stateless else "batch")
    instances = 1 if job_type == "daemon" else _instance_count(job)
    default = job["defaultconfig", "defaultspec"]
    own = {} if job_type == "daemon" else _own_configs(job["instanceconfig", "instancespec"], instances)
    if len(own) > limits.MAX_OVERRIDDEN:
        raise job.error(f"gives {len(own):,} instances their own config, and the limit is {limits.MAX_OVERRIDDEN:,}.")
    tasks = {number: Task(config, default) for number, config in own.items()}
    base = Task(default)
    if len(tasks) == instances and not (base.command() or base.image()):
        base = tasks[0]  # the default is only a part of each config
    if job_type == "service" and base["volume"]:
        job_type = "stateful"
    ports = Ports(base)
    labels = _labels(job, base)
    manifest = stated(
        kind="Job",
        name=values.fit_name(job["name"].require(values.word), job),
        type=None if job_type == "batch" else job_type,
        instances=None if job_type == "daemon" else instances,
        resources=base.resources(),
        **_template(base, ports),
        labels=labels,
        **_sla(job["sla"], base, job_type),
        **(_batch_keys(job["sla"], base, instances) if job_type == "batch" else _service_keys(job["sla"], base)),
        stop_grace=base["killgraceperiodseconds"].read(values.count) or None,
        ports=ports.names,
        liveness_probe=probe(base["healthcheck"] or base.of_container("livenesscheck"), ports.names, ports.exporting),
        readiness_probe=probe(base.of_container("readinesscheck"), ports.names, ports.exporting),
        volume=base["volume"]["containerpath"].carry(provisions.volume) if job_type == "stateful" else None,
        **placement(base["constraint"], labels),
    )
    if not ("command" in manifest or "image" in manifest):
        raise base.origin.error("has no command and no image, so there is nothing to run.")
    manifest |= stated(groups=_groups(base, tasks, instances), overrides=_overrides(base, tasks, ports))
    return Draft(manifest, job, identifier(job["respoolid"]))


def _instance_count(job: Key) -> int:
    if instances := job["instancecount"].read(_instances):
        return instances
    job["instancecount"].note("is 0 or missing, so the job gets 1 instance.")
    return 1


def _own_configs(configs: Key, instances: int) -> dict[int, Key]:
    found = {}
    for config in configs.entries():
        if not (config.name.isascii() and config.name.isdigit() and len(config.name) < 10):
            raise config.error("must be an instance's number.")
        if int(config.name) >= instances:
            config.drop(f"the job's last instance is {instances - 1}")
        elif config:
            found[int(config.name)] = config
    return dict(sorted(found.items()))


def _labels(job: Key, base: Task) -> dict[str, str]:
    owners = [(label, job[name]) for label, name in _OWNERS.items() if job[name]]
    return values.labels(
        [*owners, *named_values(job["labels"].items(), "key"), *named_values(base["labels"].items(), "key")]
    )


def _template(task: Task, ports: Ports) -> Manifest:
    keys = task.command()
    if "command" in keys:
        keys["command"] = ports.exporting(keys["command"])
    return stated(image=task.image(), **keys, env=task.env())


def _sla(sla: Key, base: Task, job_type: str) -> Manifest:
    """Unlike here, a batch job is not preemptible unless it says so."""
    preemptible = sla["preemptible"].read(values.flag, False)
    if job_type == "batch" and (own := base["preemptionpolicy"]["type"].read(_preemption)):
        preemptible = own == "preemptible"
    revocable = [key for key in (sla["revocable"], base["revocable"]) if key.read(values.flag)]
    if job_type in ("stateful", "daemon"):
        while revocable:
            revocable.pop().drop(f"a {job_type} job cannot be revocable")
    if revocable and not preemptible:
        revocable[0].note("makes the job preemptible too.")
    return stated(
        priority=sla["priority"].read(_priority) or None,
        preemptible=preemptible or bool(revocable),
        revocable=bool(revocable) or None,
    )


def _batch_keys(sla: Key, base: Task, instances: int) -> Manifest:
    least, most = sla["minimumrunninginstances"], sla["maximumrunninginstances"]
    together, at_once = least.read(values.count, 0), most.read(values.count) or instances
    gang = 1 < instances <= min(together, at_once)
    if together > 1 and not gang:
        least.drop("a gang is all of a job's instances")
    kill = base["preemptionpolicy"]["killonpreempt"]
    if kill.read(values.flag) and instances > 1:
        kill.note("becomes `on_preempt: fail`, which ends the whole job.")
    return stated(
        gang=gang or None,
        parallelism=at_once if at_once < instances else None,
        time_limit=sla["maxrunningtime"].read(values.count) or None,
        retries=min(base["restartpolicy"]["maxfailures"].read(values.count, 0), limits.MAX_RETRIES) or None,
        on_preempt="fail" if kill.read(values.flag) else None,
    )


def _service_keys(sla: Key, base: Task) -> Manifest:
    base["restartpolicy"].drop("a service's instances always restart")
    return stated(max_unavailable=sla["maximumunavailableinstances"].read(_instances) or None)


def _groups(base: Task, tasks: dict[int, Task], instances: int) -> list[Manifest]:
    """Only groups can differ in resources, so each run of like instances becomes one."""
    usual = base.resources()
    unusual = {number: resources for number, task in tasks.items() if (resources := task.resources()) != usual}
    edges = {edge for number in unusual for edge in (number, number + 1)}
    starts = sorted(at for at in edges if 0 < at < instances and unusual.get(at) != unusual.get(at - 1))
    return [
        {"name": f"from-{start}", "instances": end - start, "resources": unusual.get(start, usual)}
        for start, end in pairwise([0, *starts, instances] if unusual else [])
    ]


def _overrides(base: Task, tasks: dict[int, Task], ports: Ports) -> list[Manifest]:
    usual = _template(base, ports)
    by_content: dict[str, Manifest] = {}
    for number, task in tasks.items():
        template = _template(task, ports)
        differing = {key: value for key, value in template.items() if value != usual.get(key)}
        if differing.pop("args", None):
            task.origin.note("has arguments for the image's entry point, which are not carried over.")
        kept = [*(usual.keys() - template.keys() - {"env"}), *(usual.get("env", {}).keys() - template.get("env", {}))]
        if kept:
            task.origin.note(f"keeps the job's {', '.join(sorted(kept))}, since an override cannot take that away.")
        if differing:
            by_content.setdefault(repr(differing), {"instances": [], **differing})["instances"].append(number)
    return list(by_content.values())

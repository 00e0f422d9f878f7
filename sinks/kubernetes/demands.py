"""From pods to the manifest of the job that stands in for them."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from paceline.events.fields import read_or_empty
from paceline.events.limits import MAX_PRIORITY
from paceline.events.manifests import provisions
from paceline.events.specs import DEFAULT_POOL, SINK_LABEL, Resources
from paceline.events.units import manifest_resources
from paceline.sinks.kubernetes.cluster import Cluster
from paceline.sinks.kubernetes.constraints import NodeFilter, strictest
from paceline.sinks.kubernetes.keys import KIND_VARIABLE, CannotScheduleError, pod_settings
from paceline.sinks.kubernetes.kubeflow import KubeflowJob, Sizes, owner_key, worker_index
from paceline.sinks.kubernetes.objects import SINK_NAME, Pod
from paceline.sinks.kubernetes.store import Kind

_LONGEST_NAME = 150
_LONGEST_GRACE = 365 * 86_400

Manifest = dict[str, Any]


class Demand(NamedTuple):
    pod: Pod
    nodes: NodeFilter
    settings: dict[str, Any]
    priority: int

    @property
    def pool(self) -> str:
        return str(self.settings.get("pool", DEFAULT_POOL))


def job_name(namespace: str, name: str, uids: Iterable[str]) -> str:
    """The same objects always give the same name, so submitting them twice makes one job."""
    return f"{namespace}.{name[:_LONGEST_NAME]}.{hashlib.sha256(' '.join(sorted(uids)).encode()).hexdigest()[:8]}"


def name_for(job: KubeflowJob) -> str:
    return job_name(job.metadata.namespace, job.metadata.name, [job.uid])


def owner_of(pod: Pod, cluster: Cluster) -> KubeflowJob | None:
    key = owner_key(pod)
    if key and key not in cluster.kubeflow_jobs:
        message = (
            f"It is part of {key}, which Paceline cannot see. If that exists, the sink may lack the right to list it."
        )
        raise CannotScheduleError(message, "WaitingForOwner")
    return cluster.kubeflow_jobs.get(key)


def demand_of(pod: Pod, cluster: Cluster) -> Demand:
    owner = owner_of(pod, cluster)
    settings = (owner.settings if owner else {}) | pod_settings(pod)
    # A launcher that came after its elastic workers must be able to take room back from them.
    leads = owner is not None and owner.sizes is not None and worker_index(pod) is None
    priority = max(-MAX_PRIORITY, min(pod.spec.priority + leads, MAX_PRIORITY))
    return Demand(pod, cluster.surroundings.filter_of(pod), settings, priority)


def shape(need: Resources) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(need.items()))


def manifest_of_pods(name: str, demands: Sequence[Demand], cluster: Cluster) -> Manifest:
    """An evicted pod is gone for good, so its job fails. Its controller makes another, which is a new job."""
    sizes = sorted(Counter(shape(each.pod.need) for each in demands).items())
    groups = [{"instances": count, "resources": manifest_resources(dict(need))} for need, count in sizes]
    named = [{"name": f"shape-{number}", **group} for number, group in enumerate(groups)]
    return {
        **_common(name, "pods", demands, cluster),
        **(groups[0] if len(groups) == 1 else {"groups": named}),
        "gang": len(demands) > 1,
        "on_preempt": "fail",
    }


def manifest_of_workers(name: str, demand: Demand, sizes: Sizes, cluster: Cluster) -> Manifest:
    """From a real worker, not the template, so that it has all that admission adds."""
    hints = {key: demand.settings[key] for key in ("work", "speedup") if key in demand.settings}
    return {
        **_common(name, "elastic", [demand], cluster),
        "type": "training",
        "resources": manifest_resources(demand.pod.need),
        "min_instances": sizes.least,
        "instances": sizes.asked,
        "max_instances": sizes.most,
        "training": hints or None,
    }


def _common(name: str, kind: Kind, demands: Sequence[Demand], cluster: Cluster) -> Manifest:
    grace = max(each.pod.spec.termination_grace_period_seconds for each in demands)
    return {
        "kind": "Job",
        "name": name,
        "pool": demands[0].pool,
        "labels": {SINK_LABEL: SINK_NAME},
        "env": {KIND_VARIABLE: kind},
        # The image is only displayed. Kubernetes takes names that a manifest does not.
        "image": read_or_empty(provisions.image, demands[0].pod.spec.containers[0].image) or "unknown",
        "priority": max(each.priority for each in demands),
        "preemptible": all(each.settings.get("preemptible", True) for each in demands),
        "time_limit": demands[0].settings.get("time-limit"),
        "stop_grace": max(0, min(grace, _LONGEST_GRACE)),
        "on_lost": "wait",  # or every pod would be evicted after the sink was away for long
        **cluster.surroundings.manifest_keys(strictest(each.nodes for each in demands)),
    }

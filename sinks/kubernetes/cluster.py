"""The cluster as its watches last showed it, with the indexes that the sink needs."""

from operator import attrgetter
from typing import Any

from paceline.sinks.kubernetes import kubeflow
from paceline.sinks.kubernetes.constraints import Surroundings
from paceline.sinks.kubernetes.informer import Informer
from paceline.sinks.kubernetes.keys import gang_of
from paceline.sinks.kubernetes.kubeflow import KubeflowJob
from paceline.sinks.kubernetes.listener import Listener
from paceline.sinks.kubernetes.objects import Node, PersistentVolume, Pod, VolumeClaim
from paceline.sinks.kubernetes.store import Index


class Cluster:
    def __init__(self) -> None:
        self.listeners: list[Listener] = []
        uid = attrgetter("uid")
        self.on_node = Index[Pod](uid, lambda pod: "" if pod.has_ended else pod.node)
        self.in_gang = Index[Pod](uid, gang_of)
        self.of_owner = Index[Pod](uid, kubeflow.owner_key)
        self.kubeflow_jobs: dict[str, KubeflowJob] = {}
        self._with_anti_affinity: dict[str, Pod] = {}
        name = attrgetter("full_name")
        nodes = Informer(Node, ["/api/v1/nodes"], name, self._node_changed)
        pods = Informer(Pod, ["/api/v1/pods"], uid, self._pod_changed)
        claims = Informer(VolumeClaim, ["/api/v1/persistentvolumeclaims"], name, self._storage_changed)
        volumes = Informer(PersistentVolume, ["/api/v1/persistentvolumes"], name, self._storage_changed)
        jobs = (
            Informer(KubeflowJob, kubeflow.paths_of(kind), name, self._job_changed, True) for kind in kubeflow.VERSIONS
        )
        self.informers: list[Informer[Any]] = [nodes, pods, claims, volumes, *jobs]
        self.nodes, self.pods, self._claims, self._volumes = nodes.items, pods.items, claims.items, volumes.items
        self._update_surroundings()

    def trouble(self) -> str | None:
        return next((informer.trouble for informer in self.informers if informer.trouble), None)

    def _update_surroundings(self) -> None:
        self.surroundings = Surroundings(self.nodes, self._claims, self._volumes, self._with_anti_affinity)
        for listener in self.listeners:
            listener.surroundings_changed()

    def _storage_changed(self, old: object, new: object) -> None:
        self._update_surroundings()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new and (old.metadata.labels, old.barriers) == (new.metadata.labels, new.barriers)):
            self._update_surroundings()
        for name in {node.metadata.name for node in (old, new) if node}:
            for listener in self.listeners:
                listener.node_changed(name, old, new)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for index in (self.on_node, self.in_gang, self.of_owner):
            index.replace(old, new)
        if new and new.node and new.spec.affinity.pod_anti_affinity.required and not new.has_ended:
            if self._with_anti_affinity.setdefault(new.uid, new) is new:
                self._update_surroundings()
        elif old and self._with_anti_affinity.pop(old.uid, None):
            self._update_surroundings()
        for listener in self.listeners:
            listener.pod_changed(old, new)

    def _job_changed(self, old: KubeflowJob | None, new: KubeflowJob | None) -> None:
        if old:
            del self.kubeflow_jobs[old.key]
        if new:
            self.kubeflow_jobs[new.key] = new
        for key in {job.key for job in (old, new) if job}:
            for listener in self.listeners:
                listener.kubeflow_job_changed(key)

"""Binding and evicting users' pods. Each write names the pod's uid, so it never reaches a later pod of that name."""

from collections.abc import Callable

from paceline.sinks.kubernetes.api import STALE, KubernetesError
from paceline.sinks.kubernetes.context import Context
from paceline.sinks.kubernetes.keys import mark_for
from paceline.sinks.kubernetes.listener import Listener
from paceline.sinks.kubernetes.notices import Notices
from paceline.sinks.kubernetes.objects import Pod
from paceline.sinks.kubernetes.store import Run
from paceline.sinks.kubernetes.work_queue import WorkItem

REFUSAL_SECONDS = 30.0  # how long a pod whose binding was refused stays out of the queue
_FOR_GOOD = (400, 403, 422)


class PodWrites(Listener):
    def __init__(self, context: Context, notices: Notices) -> None:
        self.refusals: dict[str, str] = {}  # by the pod's uid
        self._context, self._notices = context, notices
        self._dry_run_passed: dict[str, int] = {}  # the run, by the pod's uid

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.awaits_us):
            self._dry_run_passed.pop(old.uid, None)

    def dry_run(self, pod: Pod, run: Run, then: WorkItem) -> bool:
        """Whether a dry run has shown that admission would take the binding. If not, it starts one."""

        def passed() -> None:
            self._dry_run_passed[pod.uid] = run.id
            self._context.work.add(*then)

        self._notices.clear(pod)
        if self._dry_run_passed.get(pod.uid) != run.id:
            self._write(pod, "binding", self._binding(pod, run), then, passed, trial=run.id)
        return self._dry_run_passed.get(pod.uid) == run.id

    def bind(self, pod: Pod, run: Run, then: WorkItem) -> None:
        note = f"Assigned {pod.full_name} to {run.node}."
        self._notices.clear(pod)
        self._write(pod, "binding", self._binding(pod, run), then, lambda: self._notices.event(pod, "Scheduled", note))

    def evict(self, pod: Pod, job: str, then: WorkItem) -> None:
        """A disruption budget answers 429 for as long as it objects. Until then the pod keeps its room."""
        if not (pod.is_leaving or pod.has_ended):
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.metadata.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            }
            note = f"`paceline history {job}` says why."
            self._write(pod, "eviction", eviction, then, lambda: self._notices.event(pod, "Evicted", note))

    def _binding(self, pod: Pod, run: Run) -> object:
        mark = mark_for(run, self._context.store.position.cell)
        return {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.metadata.name, "uid": pod.uid, "annotations": mark},
            "target": {"kind": "Node", "name": run.node},
        }

    def _write(
        self, pod: Pod, what: str, body: object, then: WorkItem, done: Callable[[], None], trial: int | None = None
    ) -> None:
        key = f"{what} of {pod.full_name} ({pod.uid})" + ("" if trial is None else f" on trial for run {trial}")
        query = {} if trial is None else {"dryRun": "All"}

        async def write() -> None:
            try:
                await self._context.api.call("POST", f"{pod.path}/{what}", body, query=query)
            except KubernetesError as error:
                if error.status in STALE:
                    return
                if what == "binding" and error.status in _FOR_GOOD:
                    self.refusals[pod.uid] = f"Kubernetes refused to bind {pod.full_name}: {error}"
                    self._context.work.later(REFUSAL_SECONDS, self._expire_refusal, pod.uid)
                if 400 <= error.status <= 500 and not self._context.writes.has_failed(key):
                    self._notices.event(
                        pod, f"Failed{what.title()}", f"Paceline will try again. {error}", is_warning=True
                    )
                raise
            done()

        self._context.writes.add(key, write, then)

    def _expire_refusal(self, uid: str) -> None:
        self.refusals.pop(uid, None)
        if pod := self._context.cluster.pods.get(uid):
            for listener in self._context.cluster.listeners:
                listener.pod_changed(pod, pod)

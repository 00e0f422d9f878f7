"""Binding and evicting other people's pods. Each write names the pod's uid, so it never reaches a namesake."""

from paceline.sinks.kubernetes.agenda import Look
from paceline.sinks.kubernetes.api import ApiError
from paceline.sinks.kubernetes.context import Context
from paceline.sinks.kubernetes.keys import mark_for
from paceline.sinks.kubernetes.ledger import Run
from paceline.sinks.kubernetes.notices import Notices
from paceline.sinks.kubernetes.objects import Pod

_TOO_LATE = (404, 409)  # the pod is gone, or already is as asked; its watch will say which


class PodWrites:
    def __init__(self, context: Context, notices: Notices) -> None:
        self._context, self._notices = context, notices

    def bind(self, pod: Pod, run: Run, then: Look) -> None:
        mark = mark_for(run, self._context.ledger.position.cell)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.metadata.name, "uid": pod.uid, "annotations": mark},
            "target": {"kind": "Node", "name": run.node},
        }
        self._notices.hush(pod)
        self._write(pod, "binding", binding, then, "Scheduled", f"Assigned {pod.full_name} to {run.node}.")

    def evict(self, pod: Pod, job: str, then: Look) -> None:
        """A disruption budget answers 429 for as long as it objects. Until then the pod keeps its room."""
        if not (pod.is_leaving or pod.has_ended):
            eviction = {
                "apiVersion": "policy/v1",
                "kind": "Eviction",
                "metadata": {"name": pod.metadata.name},
                "deleteOptions": {"preconditions": {"uid": pod.uid}},
            }
            self._write(pod, "eviction", eviction, then, "Evicted", f"`paceline history {job}` says why.")

    def _write(self, pod: Pod, what: str, body: object, then: Look, reason: str, note: str) -> None:
        key, writes = f"{what} of {pod.full_name} ({pod.uid})", self._context.writes

        async def write() -> None:
            try:
                await self._context.api.call("POST", f"{pod.path}/{what}", body)
            except ApiError as error:
                if error.status in _TOO_LATE:
                    return
                if 400 <= error.status <= 500 and not writes.has_failed(key):
                    refusal = f"Paceline keeps trying, but the {what} is refused: {error}"
                    self._notices.event(pod, f"Failed{what.title()}", refusal, is_warning=True)
                raise
            self._notices.event(pod, reason, note)

        writes.add(key, write, then)

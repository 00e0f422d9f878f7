"""Tells Kubernetes users why their pods wait, and what was done to them: in a pod's condition, and in events."""

import itertools
import socket
from datetime import UTC, datetime

from paceline.sinks.kubernetes.api import STALE, STRATEGIC_PATCH
from paceline.sinks.kubernetes.context import Context
from paceline.sinks.kubernetes.listener import Listener
from paceline.sinks.kubernetes.objects import SCHEDULER_NAME, Condition, Object, Pod
from paceline.sinks.kubernetes.store import StandIn

# More nodes would help these jobs. For any other, an autoscaler must not buy one.
_WANTING_NODES = ("no_fit", "no_room", "reserved", "policy")
_CONDITION_DELAY = 0.5  # seconds; a pod that is bound sooner costs no write
_MOST_EVENTS_WAITING = 10_000
_NOTE_BYTES = 1024


class Notices(Listener):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._wanted: dict[str, Condition] = {}
        self._numbers, self._events_waiting = itertools.count(), 0

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.awaits_us):
            self.clear(old)

    def clear(self, pod: Pod) -> None:
        self._wanted.pop(pod.uid, None)

    def tell(self, pod: Pod, reason: str, message: str) -> None:
        wanted = self._wanted[pod.uid] = Condition("PodScheduled", "False", reason, message)
        if pod.condition(wanted.type) != wanted:
            self._context.work.later(_CONDITION_DELAY, self._post, pod.uid)

    def tell_why_it_waits(self, pod: Pod, stand_in: StandIn, advice: str = "") -> None:
        if stand_in.reason is None:
            return
        code, text = stand_in.reason[0], stand_in.reason[1].rstrip(".")
        text += "" if text.endswith("?") else "."
        if not stand_in.uid:
            self.tell(pod, "Rejected", f"Paceline rejected it: {text}")
        elif code in _WANTING_NODES:
            self.tell(pod, "Unschedulable", f"It waits: {text}{advice} See `paceline explain {stand_in.name}`.")
        else:
            self.tell(pod, "Queued", f"Paceline job {stand_in.name} waits: {text}")

    def event(self, about: Object, reason: str, note: str, is_warning: bool = False) -> None:
        """Post an event once, with a lower priority than other writes."""
        metadata = about.metadata
        body = {
            "metadata": {"generateName": f"{metadata.name[:50].rstrip('.-')}-"},
            "eventTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "reportingController": SCHEDULER_NAME,
            "reportingInstance": socket.gethostname(),
            "type": "Warning" if is_warning else "Normal",
            "action": "Scheduling",
            "reason": reason,
            "note": note.encode()[:_NOTE_BYTES].decode(errors="ignore"),
            "regarding": {
                "apiVersion": getattr(about, "api_version", "v1"),
                "kind": getattr(about, "kind", "Pod"),
                "namespace": metadata.namespace,
                "name": metadata.name,
                "uid": metadata.uid,
            },
        }

        async def write() -> None:
            self._events_waiting -= 1
            await self._context.api.call("POST", f"/apis/events.k8s.io/v1/namespaces/{metadata.namespace}/events", body)

        if self._events_waiting < _MOST_EVENTS_WAITING:
            self._events_waiting += 1
            self._context.writes.add(f"event {next(self._numbers)}", write, None, urgent=False)

    def _post(self, uid: str) -> None:
        pod, wanted = self._context.cluster.pods.get(uid), self._wanted.get(uid)
        if pod is None or wanted is None or pod.condition(wanted.type) == wanted:
            return
        condition = {"type": wanted.type, "status": wanted.status, "reason": wanted.reason, "message": wanted.message}
        if not pod.condition(wanted.type).status:
            condition["lastTransitionTime"] = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        # The version keeps this from landing on a pod that has been bound since.
        patch = {"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": {"conditions": [condition]}}

        async def write() -> None:
            api, path = self._context.api, f"{pod.path}/status"
            if uid in self._wanted and await api.call_unless(STALE, "PATCH", path, patch, content_type=STRATEGIC_PATCH):
                self.event(pod, "FailedScheduling", wanted.message, is_warning=True)

        key = f"mark {pod.full_name} at {pod.metadata.resource_version}"
        self._context.writes.add(key, write, (self._post, uid), urgent=False)

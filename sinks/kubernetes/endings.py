"""How a pod has ended, in a run's terms."""

from paceline.sinks.kubernetes.objects import Pod
from paceline.sinks.kubernetes.store import Result

# The kubelet would go on trying, while the run held its room.
_HOPELESS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError")
_NOT_STARTED = ("StartError", "ContainerCannotRun")


def exit_of(pod: Pod) -> Result:
    """For a pod that has ended."""
    status = pod.status
    if status.phase == "Succeeded":
        return Result("exited", 0)
    ends = (each.state.terminated for each in (*status.container_statuses, *status.init_container_statuses))
    end = next((end for end in ends if end and end.exit_code), None)
    told = ": ".join(filter(None, (status.reason, status.message)))
    if end is None:
        return Result("exited", -1, told or "its pod failed")
    if end.reason == "OOMKilled":
        return Result("out_of_memory", end.exit_code, "it passed its memory limit")
    if end.reason in _NOT_STARTED:
        return Result("unstartable", -1, end.message)
    return Result("exited", end.exit_code, told)


def was_disrupted(pod: Pod) -> bool:
    """Whether it failed through no fault of its own: its node turned it away, ran short or shut down."""
    turned_away = pod.status.reason.startswith("OutOf") or pod.status.reason in ("NodePorts", "NodeShutdown")
    return pod.status.phase == "Failed" and (turned_away or pod.condition("DisruptionTarget").status == "True")


def why_it_cannot_start(pod: Pod) -> str | None:
    waits = (each.state.waiting for each in pod.status.container_statuses)
    return next((f"{wait.reason}: {wait.message}" for wait in waits if wait and wait.reason in _HOPELESS), None)

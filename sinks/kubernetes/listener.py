"""How the parts of the sink hear of changes."""

from paceline.events.outcomes import Outcome
from paceline.sinks.kubernetes.objects import Node, Pod
from paceline.sinks.kubernetes.store import Run, StandIn


class Listener:
    """Each part overrides what concerns it, mostly to put a look on the work queue."""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pass

    def node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        pass

    def kubeflow_job_changed(self, key: str) -> None:
        pass

    def surroundings_changed(self) -> None:
        pass

    def run_changed(self, run: Run) -> None:
        """It may have left the store."""

    def stand_in_changed(self, stand_in: StandIn) -> None:
        """It may have left the store."""

    def hear(self, outcome: Outcome) -> None:
        pass

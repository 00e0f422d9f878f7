"""Which jobs and nodes have changed since a watcher last looked."""

from paceline.events import decisions as d
from paceline.projections.state import Changes, State

MOST_UNREAD = 200_000


class _Changed:
    def __init__(self, state: State) -> None:
        self._state = state
        self.unread: dict[str, None] = {}
        self.overflowed = False


class ChangedJobs(_Changed):
    """Collects uids, and the names of rejected jobs. It stops collecting if the watcher falls too far behind."""

    def see(self, event: d.Decision) -> None:
        if isinstance(event, d.Answered) and (event.kind, event.state, event.uid) == ("job", "rejected", ""):
            self.unread[event.name] = None

    def note(self, changes: Changes) -> None:
        live = filter(None, map(self._state.jobs.get, sorted(changes.jobs)))
        self.unread.update(dict.fromkeys(job.uid for job in (*changes.ended, *live)))
        if len(self.unread) > MOST_UNREAD:
            self.unread, self.overflowed = {}, True


class ChangedNodes(_Changed):
    """Collects names, which the size of the cluster bounds."""

    def see(self, event: d.Decision) -> None:
        if isinstance(event, d.RunsPlaced):
            self.unread.update(dict.fromkeys(event.nodes))
        elif isinstance(event, d.RunsEnded):
            self.unread.update(dict.fromkeys(self._state.runs[run].node for run in event.runs))

    def note(self, changes: Changes) -> None:
        self.unread.update(dict.fromkeys(sorted(changes.nodes)))

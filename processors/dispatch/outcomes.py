"""The outcomes of one round."""

from paceline.events import decisions as d
from paceline.events.outcomes import Outcome, outcome_of
from paceline.events.specs import SINK_LABEL
from paceline.projections.state import Job, State


class RoundOutcomes:
    """Shown each decision just before it is folded. A job's state counts only as it is when the round is over."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._answers: list[Outcome] = []
        self._waits: list[tuple[Job, d.Reason]] = []
        self._told: dict[int, tuple[Job, str]] = {}  # the state that each job's submitter last heard of

    def see(self, event: d.Decision) -> None:
        match event:
            case d.Answered():
                self._answers.append(outcome_of(event, self._state.cell.seq))
                if event.change == "created" and event.first_seq is None and event.uid:
                    self._told_at_birth(event)
            case d.JobsWaiting():
                # Only a sink is told, since it must pass the reason on to the pods that its job stands for.
                jobs = map(self._state.jobs.__getitem__, event.jobs)
                self._waits += [(job, event.reason) for job in jobs if SINK_LABEL in job.spec.labels]
            case d.RunsPlaced() | d.RunsEnded() | d.JobEnded() if event.job not in self._told:
                job = self._state.jobs[event.job]
                self._told[job.id] = job, job.state

    def _told_at_birth(self, answer: d.Answered) -> None:
        number = int(answer.uid.rpartition("@")[2])
        if number in self._told:
            self._told[number] = self._told[number][0], answer.state

    def finish(self) -> list[Outcome]:
        changed = [job for job, told in self._told.values() if job.state != told]
        news = [(job, job.end.reason if job.end else None) for job in changed]
        return self._answers + [self._change(job, reason) for job, reason in news + self._waits]

    def _change(self, job: Job, reason: d.Reason | None) -> Outcome:
        return Outcome(
            seq=self._state.cell.seq,
            request=job.request or None,
            job=job.name,
            uid=job.uid,
            state=job.state,
            exit_code=job.end.exit_code if job.end else None,
            code=reason.code if reason else None,
            reason=reason.text if reason else None,
        )

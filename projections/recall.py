"""What the core must remember beyond the live state: first answers to requests, and how named jobs ended.

Both grow with history, so they live in an index. The host looks up what a round's inputs mention
and hands that to the core.
"""

from collections.abc import Iterable

from msgspec import Struct

from paceline.events.decisions import Answered, JobState, Measurement
from paceline.events.inputs import CancelJob, Input, ReleaseInstance, Request, ScaleJob, SteerRollout, SubmitJob
from paceline.events.specs import DAY
from paceline.projections.state import Job

REQUEST_MEMORY = 7 * DAY

RequestKey = tuple[str, str]  # principal and request id


class FirstAnswer(Struct, frozen=True, array_like=True):
    seq: int
    time: int
    answer: Answered


class EndedJob(Struct, frozen=True, array_like=True):
    uid: str
    state: JobState
    lessons: list[Measurement] = []


class Recall(Struct):
    """The core adds to this as it decides, so that later inputs of the round see the earlier ones."""

    answers: dict[RequestKey, FirstAnswer] = {}
    ended: dict[str, EndedJob] = {}  # by uid, and by name for the latest job to bear it

    def note_answer(self, answer: Answered, seq: int, time: int) -> None:
        if is_first_answer(answer):
            self.answers[answer.principal, answer.request] = FirstAnswer(seq, time, answer)

    def note_end(self, job: Job) -> None:
        self.ended[job.name] = self.ended[job.uid] = EndedJob(
            job.uid, job.state, job.pace.measurements if job.pace else []
        )


def is_first_answer(answer: Answered) -> bool:
    """Neither a repeat nor the refusal of a reused id may replace what that id was first told."""
    return bool(answer.request) and answer.first_seq is None and answer.code != "id_reused"


def wanted(inputs: Iterable[Input]) -> tuple[set[RequestKey], set[str]]:
    """The request keys, and the job names or uids, to look up for these inputs."""
    requests: set[RequestKey] = set()
    jobs: set[str] = set()
    for each in inputs:
        event = each.event
        if isinstance(event, Request) and event.id:
            requests.add((each.principal, event.id))
        if isinstance(event, SubmitJob):
            jobs.update(event.spec.after, [event.spec.name] if event.spec.training else [])
        elif isinstance(event, CancelJob | ScaleJob | SteerRollout | ReleaseInstance):
            jobs.add(event.job)
    return requests, jobs

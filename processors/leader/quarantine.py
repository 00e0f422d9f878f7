"""Finding the input that crashes the core, so that it can be refused and the rest served."""

from collections.abc import Sequence

from msgspec.structs import replace

from paceline.events import limits
from paceline.events.errors import PacelineError
from paceline.events.incidents import InputsMissed
from paceline.events.inputs import BadRequest, EpochStarted, Input, Request, ScheduleDue, Skipped, SubmitJob, Wake
from paceline.events.journal import consumed_key


class CoreFailedError(PacelineError):
    """The core crashes with no input to blame, so no round can be decided."""


def _place(each: Input) -> tuple[str, int]:
    if isinstance(each.event, ScheduleDue):
        return f"schedule of job {each.event.job}", each.event.tick
    return consumed_key(each.topic, each.partition), each.offset


class Quarantine:
    """The inputs of a round that crashed are tried again one to a round. One that crashes alone is guilty."""

    def __init__(self) -> None:
        self._suspects: set[tuple[str, int]] = set()
        self._guilty: dict[tuple[str, int], str] = {}
        self._last_wake_crash = -1

    def blame(self, seq: int, inputs: Sequence[Input], error: Exception) -> None:
        """Note that the round `seq` crashed. Raises `CoreFailedError` if there is nothing left to try."""
        cause = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        first = inputs[0]
        if len(inputs) > 1 and not isinstance(first.event, EpochStarted):
            self._suspects = set(map(_place, inputs))
        elif _place(first)[0] and _place(first) not in self._guilty:
            self._guilty[_place(first)] = cause
        elif isinstance(first.event, Wake) and seq > self._last_wake_crash + 1:
            self._last_wake_crash = seq  # a new epoch's core may fare better, but not if it crashes next in turn
        else:
            raise CoreFailedError(f"The scheduler crashes whatever it is given, which is a bug: {cause}") from error

    def wants_alone(self, each: Input) -> bool:
        return _place(each) in self._suspects or _place(each) in self._guilty

    def screen(self, each: Input) -> Input:
        """The input itself, or what is recorded in place of a guilty one."""
        if isinstance(each.event, InputsMissed):  # other records may now have the offsets of the guilty ones
            topic = consumed_key(each.event.topic, each.event.partition)
            self._guilty = {place: cause for place, cause in self._guilty.items() if place[0] != topic}
        if (cause := self._guilty.get(_place(each))) is None:
            return each
        event = each.event
        reason = f"This {type(event).__name__} crashed the scheduler, and was set aside. {cause}"[: limits.MAX_REASON]
        if not isinstance(event, Request):
            return replace(each, event=Skipped(reason=reason))
        refusal = BadRequest(
            id=event.id,
            digest=event.digest,
            owner=event.owner,
            code="quarantined",
            reason=reason,
            job=event.spec.name if isinstance(event, SubmitJob) else getattr(event, "job", ""),
        )
        return replace(each, event=refusal)

"""One pass over a journal: its chain, the checkpoints that it must match, and if asked, the rules."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from msgspec import Struct

from paceline.audit.rules import Eviction, RuleChecker, Violation
from paceline.events.bus.base import Bus
from paceline.events.checkpoints import Checkpoint
from paceline.events.decisions import JobAccepted
from paceline.events.errors import PacelineError
from paceline.events.journal import JournalError, Position, Round
from paceline.events.journal.reader import Progress, Verified, verify
from paceline.events.specs import job_uid
from paceline.processors.leader.engine_version import engine_version

MOST_LISTED = 10_000


class RulesReport(Struct, kw_only=True):
    """The counts are complete, and the lists stop at `MOST_LISTED`. `other_engines` counts rounds not decided again."""

    job: str | None = None
    runs: int = 0
    violation_count: int = 0
    eviction_count: int = 0
    violations: list[Violation] = []
    evictions: list[Eviction] = []
    engine: str
    rounds_decided_again: int = 0
    other_engines: dict[str, int] = {}


class RulesAudit:
    """With a job's name or uid, it reports only on that job, and on any round that is now decided differently."""

    def __init__(self, job: str | None = None, decide_again: bool = True) -> None:
        self._wanted = job
        self._report = RulesReport(engine=engine_version())
        self._checker = RuleChecker(self._note)
        self._redecider = None
        if decide_again:
            from paceline.audit.redecide import Redecider  # loads Numba

            self._redecider = Redecider()

    def check(self, whole: Round) -> None:
        if self._wanted:
            self._look_for_job(whole)
        self._checker.note_engine(whole.engine)
        self._checker.check(whole.seq, whole.time, whole.decisions)
        if self._redecider and (difference := self._redecider.check(whole)):
            self._note(difference)

    def finish(self) -> RulesReport:
        report = self._report
        if self._wanted and report.job is None:
            raise PacelineError(f"The journal has no job {self._wanted!r} that was ever accepted.")
        report.runs = self._checker.runs_checked
        if self._redecider:
            report.rounds_decided_again = self._redecider.rounds
            report.other_engines = dict(self._redecider.other_engines)
        return report

    def _look_for_job(self, whole: Round) -> None:
        """A name means the latest job to bear it."""
        for event in whole.decisions:
            if not isinstance(event, JobAccepted):
                continue
            uid = job_uid(event.spec.name, event.job)
            if self._wanted in (event.spec.name, uid):
                general = [each for each in self._report.violations if not each.job]
                self._report = RulesReport(
                    job=uid, engine=self._report.engine, violations=general, violation_count=len(general)
                )

    def _note(self, finding: Violation | Eviction) -> None:
        report = self._report
        if self._wanted and finding.job not in ("", report.job):
            return
        if isinstance(finding, Violation):
            report.violation_count += 1
            report.violations += [finding][: MOST_LISTED - len(report.violations)]
        else:
            report.eviction_count += 1
            report.evictions += [finding][: MOST_LISTED - len(report.evictions)]


def check_signatures(checkpoints: Mapping[str, Checkpoint], trusted: Collection[str]) -> None:
    """`checkpoints` are by file name. With no trusted key, each is checked against the key that it names."""
    for name, checkpoint in checkpoints.items():
        if not checkpoint.is_signed():
            raise PacelineError(f"The checkpoint {name} was changed after it was signed: its signature does not hold.")
        if trusted and checkpoint.public_key not in trusted:
            raise PacelineError(f"The checkpoint {name} is signed by {checkpoint.public_key}, which is no --key given.")


async def verify_journal(
    bus: Bus,
    checkpoints: Mapping[str, Checkpoint],
    rules: RulesAudit | None = None,
    progress: Progress | None = None,
) -> Verified:
    """Raises a `JournalError` that names the first entry known to be at fault."""
    due: defaultdict[int, dict[str, Checkpoint]] = defaultdict(dict)
    for name, checkpoint in checkpoints.items():
        due[checkpoint.seq][name] = checkpoint
    unidentified, matched = checkpoints, 0  # `matched` is the last entry that matched one

    def check(whole: Round) -> None:
        nonlocal unidentified, matched
        _check_identity(whole.position, unidentified)
        unidentified = {}
        for seq in range(whole.seq, whole.position.seq + 1):
            for name, checkpoint in due.pop(seq, {}).items():
                _check_hash(whole.position, name, checkpoint, matched)
                matched = seq
        if rules:
            rules.check(whole)

    verified = await verify(bus, progress, check)
    if due:
        name, latest = next(iter(due[max(due)].items()))
        problem = f"is missing: the journal was cut short, since the checkpoint {name} is of entry {latest.seq}."
        raise JournalError(min(verified.entries + 1, latest.seq), problem)
    return verified


def _check_identity(first: Position, checkpoints: Mapping[str, Checkpoint]) -> None:
    for name, checkpoint in checkpoints.items():
        if checkpoint.cell_id != first.cell_id:
            raise JournalError(
                1,
                f"belongs to the journal {first.cell_id}, and the checkpoint {name} is of {checkpoint.cell_id}. "
                "The journal was replaced, or this is another cell's.",
            )


def _check_hash(position: Position, name: str, checkpoint: Checkpoint, vouched: int) -> None:
    if (position.seq, position.hash.hex()) != (checkpoint.seq, checkpoint.hash):
        where = f"between entries {vouched + 1} and {checkpoint.seq}"
        raise JournalError(checkpoint.seq, f"does not match the checkpoint {name}: the journal was rewritten {where}.")

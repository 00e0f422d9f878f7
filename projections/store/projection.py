"""The job, pool and cluster projections: the live state, and in RocksDB all that has left it."""

import copy
import struct
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing
from itertools import islice
from pathlib import Path
from typing import Protocol

import msgspec

from paceline.events import decisions as d
from paceline.events.bus.base import Bus
from paceline.events.journal import Position, Round
from paceline.events.redaction import public_reason
from paceline.events.specs import SECOND
from paceline.events.wire.views import HistoryLine, JobView, RunView
from paceline.projections.state import Changes, Job, Run, State
from paceline.projections.state.names import Namesake
from paceline.projections.store.keyframes import Keyframe, Keyframes
from paceline.projections.store.series import Sample, Series
from paceline.projections.store.snapshots import Snapshots, layout_of
from paceline.projections.views.entities import job_view, run_view
from paceline.projections.views.history import history_lines, rejection

_PAST_JOB = b"j"  # + place: a JobView
_NAME = b"n"  # + name + pool, principal and owner + round and decision, latest first: a past job's place and uid
_REJECTION = b"x"  # + place: the history of a rejected job
_HISTORY = b"h"  # + job + round: that round's lines
_ENDED_RUNS = b"r"  # + job + round + decision: the event that ended some runs, its time, and the runs
_ANSWER = b"a"  # + principal + request id + digest: the round, and the answer

_NUMBER = struct.Struct(">Q")
_PLACE = struct.Struct(">QQI")
_AGE = struct.Struct(">QQ")
PLACE_SIZE = _PLACE.size
_LAST = (1 << 64) - 1

_encode = msgspec.msgpack.Encoder().encode
_decode_job = msgspec.msgpack.Decoder(JobView).decode
_decode_lines = msgspec.msgpack.Decoder(list[HistoryLine]).decode
_decode_runs = msgspec.msgpack.Decoder(tuple[d.RunsEnded, int, list[Run]]).decode
_decode_named = msgspec.msgpack.Decoder(tuple[bytes, str]).decode
_decode_whose = msgspec.msgpack.Decoder(tuple[str, str, str]).decode
_decode_answer = msgspec.msgpack.Decoder(tuple[int, d.Answered]).decode


def place_of(job: int) -> bytes:
    """Places sort in order of submission. A rejected job has no number, so it follows the last that has."""
    return _PLACE.pack(job, 0, 0)


class Observer(Protocol):
    """Sees each decision just before it is folded, and each round's changes just after."""

    def see(self, event: d.Decision) -> None: ...

    def note(self, changes: Changes) -> None: ...


class Projection:
    """Rows are staged as rounds are folded, and written with the position by `save` or before a read needs them."""

    def __init__(self, snapshots: Snapshots) -> None:
        self.snapshots = snapshots
        self.state = snapshots.state
        self.position = snapshots.position
        self.keyframes = Keyframes(snapshots)
        self.series = Series(snapshots)
        self.observers: list[Observer] = [self.series]
        self.unsaved_rounds = 0
        self._lines: defaultdict[int, list[HistoryLine]] = defaultdict(list)
        self._index = 0

    def apply(self, each: Round) -> list[Job]:
        """Fold a round, and return the jobs that it ended."""
        self._index = 0
        changes = self.snapshots.apply(each, before=self._see)
        put, seq = self.snapshots.put, _NUMBER.pack(each.seq)
        for number, lines in self._lines.items():
            put(_HISTORY + _NUMBER.pack(number) + seq, _encode(lines))
        self._lines.clear()
        for job in changes.ended:
            put(_PAST_JOB + place_of(job.id), _encode(job_view(job)))
        self.position = each.position
        self.keyframes.note(each)
        for observer in self.observers:
            observer.note(changes)
        self.unsaved_rounds += 1
        return changes.ended

    def apply_for_listings(self, each: Round) -> None:
        """Fold only what the lists of jobs, nodes and pools need: no histories, ended runs or keyframes."""
        self._index = 0
        for job in self.snapshots.apply(each, before=self._see_rejections).ended:
            self.snapshots.put(_PAST_JOB + place_of(job.id), _encode(job_view(job)))
        self.position = each.position
        self.unsaved_rounds += 1

    def _see_rejections(self, event: d.Decision) -> None:
        self._index += 1
        if isinstance(event, d.Answered) and _rejects_new_job(event):
            self._keep_rejected(event)

    def as_of(self, state: State, position: Position) -> "Projection":
        """The same rows beside an earlier state, only to be read. Every read leaves out what came after its state."""
        self.save()
        past = copy.copy(self)
        past.state, past.position = state, position
        return past

    def save(self) -> None:
        if self.unsaved_rounds:
            self.snapshots.save()
            self.unsaved_rounds = 0

    def _see(self, event: d.Decision) -> None:
        state, put = self.state, self.snapshots.put
        self._index += 1
        for observer in self.observers:
            observer.see(event)
        for number, line in history_lines(state, event):
            self._lines[number].append(line)
        match event:
            case d.RunsEnded():
                runs = [state.runs[run] for run in event.runs]
                key = _ENDED_RUNS + _PLACE.pack(event.job, state.cell.seq, self._index)
                put(key, _encode((msgspec.structs.replace(event, runs=[]), state.cell.time, runs)))
            case d.JobEnded():
                job = state.jobs[event.job]
                self._keep_name(job.name, (job.spec.pool, job.principal, job.owner), place_of(job.id), job.uid)
            case d.Answered():
                if event.request:
                    key = _answer_prefix(event.principal, event.request) + _encode(event.digest)
                    put(key, _encode((state.cell.seq, event)))
                if _rejects_new_job(event):
                    self._keep_rejected(event)

    def _keep_rejected(self, answer: d.Answered) -> None:
        cell = self.state.cell
        view = JobView(
            name=answer.name,
            state="rejected",
            owner=answer.principal,
            submitted=cell.time / SECOND,
            finished=cell.time / SECOND,
            code=answer.code,
            reason=answer.reason,
        )
        place = _PLACE.pack(cell.next_job - 1, cell.seq, self._index)
        self.snapshots.put(_PAST_JOB + place, _encode(view))
        self._keep_name(answer.name, ("", answer.principal, answer.principal), place, "")
        line = HistoryLine(
            seq=cell.seq,
            time=view.submitted,
            event="rejected",
            text=answer.reason,
            principal=answer.principal,
            reason=rejection(answer),
        )
        self.snapshots.put(_REJECTION + place, _encode([line]))

    def _keep_name(self, name: str, whose: tuple[str, str, str], place: bytes, uid: str) -> None:
        key = _name_prefix(name) + _encode(whose) + _AGE.pack(_LAST - self.state.cell.seq, _LAST - self._index)
        self.snapshots.put(key, _encode((place, uid)))

    def namesakes(self, name: str) -> list[Namesake]:
        """Of the ended and rejected jobs of this name, the latest of each pool, principal and owner."""
        self.save()
        prefix, found = _name_prefix(name), []
        start, present = prefix, _AGE.pack(_LAST - self.state.cell.seq, 0)
        while row := next(self.snapshots.scan(prefix, start), None):
            group, age = row[0][: -_AGE.size], row[0][-_AGE.size :]
            if age < present:
                start = group + present
                continue
            place, uid = _decode_named(row[1])
            found.append(Namesake(_PLACE.unpack(place), uid, *_decode_whose(group[len(prefix) :]), False))
            start = group + _AGE.pack(_LAST, _LAST) + b"\0"
        return found

    def _is_past(self, place: bytes) -> bool:
        job, rejected_in, _ = _PLACE.unpack(place)
        cell = self.state.cell
        return bool(rejected_in <= cell.seq if rejected_in else job < cell.next_job and job not in self.state.jobs)

    def _rows_so_far(self, kind: bytes, job: int, newest_first: bool) -> Iterator[bytes]:
        prefix, seq = kind + _NUMBER.pack(job), self.state.cell.seq
        if newest_first:
            yield from (value for _, value in self.snapshots.scan_back(prefix, prefix + _NUMBER.pack(seq + 1)))
            return
        for key, value in self.snapshots.scan(prefix):
            if _NUMBER.unpack_from(key, len(prefix))[0] > seq:
                return
            yield value

    def past_jobs(self, after: bytes) -> Iterator[tuple[bytes, JobView]]:
        self.save()
        for key, value in self.snapshots.scan(_PAST_JOB, start=_PAST_JOB + after + b"\0"):
            if (place := key[len(_PAST_JOB) :]) >= place_of(self.state.cell.next_job):
                return
            if self._is_past(place):
                yield place, _decode_job(value)

    def past_jobs_before(self, before: bytes) -> Iterator[tuple[bytes, JobView]]:
        """Newest first. With no place, from the newest of all."""
        self.save()
        end = place_of(self.state.cell.next_job)
        for key, value in self.snapshots.scan_back(_PAST_JOB, _PAST_JOB + min(before or end, end)):
            if self._is_past(place := key[len(_PAST_JOB) :]):
                yield place, _decode_job(value)

    def past_job(self, order: tuple[int, ...]) -> JobView | None:
        """By the parts of its place."""
        self.save()
        place = _PLACE.pack(*order)
        row = self.snapshots.get(_PAST_JOB + place) if self._is_past(place) else None
        return _decode_job(row) if row else None

    def ended_runs(self, job: int, name: str, whole: bool, newest_first: bool = False) -> Iterator[RunView]:
        """Without `whole`, no reason quotes the job's manifest."""
        self.save()
        for value in self._rows_so_far(_ENDED_RUNS, job, newest_first):
            event, time, runs = _decode_runs(value)
            if event.reason and not whole:
                event = msgspec.structs.replace(event, reason=public_reason(event.reason))
            yield from (run_view(name, run, event, time) for run in runs)

    def history(self, job: int, last: int | None = None) -> list[HistoryLine]:
        self.save()
        rows = self._rows_so_far(_HISTORY, job, newest_first=last is not None)
        if last is None:
            return [line for row in rows for line in _decode_lines(row)]
        return list(islice((line for row in rows for line in reversed(_decode_lines(row))), last))[::-1]

    def rejection(self, order: tuple[int, ...]) -> list[HistoryLine]:
        self.save()
        row = self.snapshots.get(_REJECTION + _PLACE.pack(*order))
        return _decode_lines(row) if row else []

    def answers(self, principal: str, request: str) -> list[tuple[int, d.Answered]]:
        """The latest answer to each content that was sent under this id."""
        self.save()
        return [_decode_answer(value) for _, value in self.snapshots.scan(_answer_prefix(principal, request))]


@asynccontextmanager
async def open_projection(bus: Bus, folder: Path) -> AsyncIterator[Projection]:
    layout = layout_of(JobView, HistoryLine, d.RunsEnded, d.Answered, Sample, Keyframe)
    with closing(await Snapshots.open(folder, bus, layout)) as snapshots:
        yield Projection(snapshots)


def _name_prefix(name: str) -> bytes:
    return _NAME + _encode(name.encode(errors="replace"))


def _answer_prefix(principal: str, request: str) -> bytes:
    return _ANSWER + _encode((principal, request))


def _rejects_new_job(answer: d.Answered) -> bool:
    """A repeat and a reused id change nothing, so neither hides the job that bears the name."""
    if answer.state != "rejected" or answer.first_seq is not None or answer.code == "id_reused":
        return False
    return answer.kind == "job" and answer.action in ("apply", "unknown") and bool(answer.name) and not answer.uid

"""First answers and ended jobs, as rows of a snapshot store, so that they are always as of its position."""

from collections.abc import Iterable
from itertools import islice

import msgspec

from paceline.events.decisions import Answered, Decision
from paceline.events.inputs import Input
from paceline.projections.state import Job
from paceline.projections.state.history_lookup import REQUEST_MEMORY, EndedJob, FirstAnswer, HistoryLookup, wanted
from paceline.projections.store.snapshots import Snapshots, layout_of

_ANSWERS, _BY_AGE, _ENDED = b"a", b"t", b"e"
_MOST_FORGOTTEN_AT_ONCE = 100_000

_pack = msgspec.msgpack.Encoder().encode
_unpack_answer = msgspec.msgpack.Decoder(FirstAnswer).decode
_unpack_ended = msgspec.msgpack.Decoder(list[EndedJob]).decode


def history_layout() -> str:
    return layout_of(FirstAnswer, EndedJob)


class HistoryIndex:
    def __init__(self, store: Snapshots) -> None:
        self._store = store
        self._forgotten_to = b""  # so that each scan need not wade through earlier deletions

    def look_up(self, inputs: Iterable[Input]) -> HistoryLookup:
        requests, jobs = wanted(inputs)
        get = self._store.get
        return HistoryLookup(
            answers={key: _unpack_answer(row) for key in requests if (row := get(_ANSWERS + _pack(key)))},
            ended=self._ended(jobs),
        )

    def _ended(self, jobs: Iterable[str]) -> dict[str, list[EndedJob]]:
        return {job: _unpack_ended(row) for job in jobs if (row := self._store.get(_ENDED + job.encode()))}

    def note(self, seq: int, time: int, decisions: Iterable[Decision], ended: list[Job]) -> None:
        """Add what one round answered and ended."""
        news = HistoryLookup(ended=self._ended({job.name for job in ended}))
        for decision in decisions:
            if isinstance(decision, Answered):
                news.note_answer(decision, seq, time)
        for job in ended:
            news.note_end(job)
        for key, answer in news.answers.items():
            self._store.put(_ANSWERS + _pack(key), _pack(answer))
            self._store.put(_BY_AGE + time.to_bytes(8) + _pack(key), b"")
        for reference, end in news.ended.items():
            self._store.put(_ENDED + reference.encode(), _pack(end))

    def forget_old_answers(self, now: int) -> None:
        """`now` is the journal's time, so that every replica forgets only what the core would ignore."""
        for row, _ in islice(self._store.scan(_BY_AGE, self._forgotten_to), _MOST_FORGOTTEN_AT_ONCE):
            time, key = int.from_bytes(row[1:9]), _ANSWERS + row[9:]
            if time >= now - REQUEST_MEMORY:
                return
            answer = self._store.get(key)
            if answer and _unpack_answer(answer).time == time:  # else the id has been used anew since
                self._store.delete(key)
            self._store.delete(row)
            self._forgotten_to = row

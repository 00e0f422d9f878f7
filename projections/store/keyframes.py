"""Whole copies of the state at intervals, so that any moment is one copy and a short stretch of journal away.

Intervals are measured in the work of folding, not in time: an idle month needs no copy and a busy minute may need many.
"""

import msgspec
from msgspec import Struct

from paceline.events import decisions as d
from paceline.events.incidents import ClockFollowed
from paceline.events.journal import Position, Round
from paceline.projections.state import Cell, Job, Node, Pool, State
from paceline.projections.store.snapshots import Snapshots
from paceline.projections.timeline.moment import Moment

# Work is in units of about a microsecond.
LEAST_WORK_BETWEEN = 100_000
MOST_BYTES = 512 << 20
MOST_KEPT = 4096
_ROUND, _DECISION, _RUN, _NODE, _JOB = 60, 25, 1, 4, 10

_CATALOG, _FRAME, _PROGRESS = b"kc", b"kf", b"kp"


class Keyframe(Struct, frozen=True, array_like=True):
    """`work` is that of folding the whole journal up to it."""

    seq: int
    time: int
    work: int
    size: int


_encode = msgspec.msgpack.Encoder().encode
_decode_keyframe = msgspec.msgpack.Decoder(Keyframe).decode
_decode_progress = msgspec.msgpack.Decoder(tuple[int | None, int]).decode
_decode_frame = msgspec.msgpack.Decoder(tuple[Position, Cell, list[Job], list[Node], list[Pool]]).decode


class Keyframes:
    """Keyframes are rows of the store that they copy, and are saved with it. `began` is the earliest round's time."""

    def __init__(self, store: Snapshots) -> None:
        self._store = store
        self.kept = [_decode_keyframe(row) for _, row in store.scan(_CATALOG)]
        progress = store.get(_PROGRESS)
        self.began, self._work = _decode_progress(progress) if progress else (None, 0)

    def note(self, whole: Round) -> None:
        """Call it once the store has folded the round."""
        stepped_back = any(isinstance(each, ClockFollowed) and each.by < 0 for each in whole.decisions)
        if self.began is None or whole.time < self.began:
            self.began = whole.time
        self._work += _ROUND + sum(map(_work_of, whole.decisions))
        self._store.put(_PROGRESS, _encode((self.began, self._work)))
        state = self._store.state
        copying = _NODE * len(state.nodes) + _JOB * len(state.jobs) + _RUN * len(state.runs)
        if stepped_back or self._work - (self.kept[-1].work if self.kept else 0) >= max(LEAST_WORK_BETWEEN, copying):
            self._take(whole, state)

    def before(self, moment: Moment) -> tuple[State, Position]:
        """A fresh copy of the latest state that is not past the moment; failing that, the journal's start.

        Where the journal's time stepped back there is a copy, so a time that came twice means its second pass.
        """
        frame = next((each for each in reversed(self.kept) if not moment.precedes(each.seq, each.time)), None)
        row = self._store.get(_key(_FRAME, frame.seq)) if frame else None
        if row is None:
            return State(), Position()
        position, cell, jobs, nodes, pools = _decode_frame(row)
        return State.restore(cell, jobs, nodes, pools), position

    def _take(self, whole: Round, state: State) -> None:
        entities = (list(each.values()) for each in (state.jobs, state.nodes, state.pools))
        row = _encode((whole.position, state.cell, *entities))
        self.kept.append(frame := Keyframe(whole.seq, whole.time, self._work, len(row)))
        self._store.put(_key(_FRAME, frame.seq), row)
        self._store.put(_key(_CATALOG, frame.seq), _encode(frame))
        while len(self.kept) > 1 and (len(self.kept) > MOST_KEPT or sum(each.size for each in self.kept) > MOST_BYTES):
            dropped = self.kept.pop(self._least_missed())
            self._store.delete(_key(_FRAME, dropped.seq))
            self._store.delete(_key(_CATALOG, dropped.seq))

    def _least_missed(self) -> int:
        """The keyframe whose removal leaves the shortest gap for its age, so that older gaps are longer."""
        works = [0, *(frame.work for frame in self.kept)]
        return min(range(len(self.kept) - 1), key=lambda at: (works[at + 2] - works[at]) / (self._work - works[at + 1]))


def _key(prefix: bytes, seq: int) -> bytes:
    return prefix + seq.to_bytes(8)


def _work_of(event: d.Decision) -> int:
    if isinstance(event, d.RunsPlaced):
        return _DECISION + 2 * _RUN * len(event.instances)
    if isinstance(event, d.NodesJoined | d.UsageChanged):
        return _DECISION + _NODE * len(event.nodes)
    return 3 * _DECISION if isinstance(event, d.JobAccepted) else _DECISION

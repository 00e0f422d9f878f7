"""A scheduler's own copy of the state, whether it stands by or leads."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from paceline.events.bus.base import Bus
from paceline.events.decisions import Decision
from paceline.events.journal import Position, Round
from paceline.events.journal.reader import RoundAssembler, follow, journal_of, read_into
from paceline.events.specs import SECOND
from paceline.projections.store.history_index import HistoryIndex, history_layout
from paceline.projections.store.snapshots import Snapshots

SAVE_INTERVAL = 5 * SECOND  # of the journal's time; a restart replays this much, and the store's `rest`
_MOST_UNSAVED_ENTRIES = 200  # while catching up, saves go by entries and not by the journal's time


class Replica:
    """The state and the history index. What is saved never includes a round that is not committed."""

    def __init__(self, store: Snapshots) -> None:
        self.state = store.state
        self.history = HistoryIndex(store)
        self._store = store
        self._saved = store.position

    @classmethod
    async def open(cls, folder: Path, bus: Bus) -> Self:
        return cls(await Snapshots.open(folder, bus, history_layout()))

    async def follow(self, bus: Bus, hear: Callable[[Position], None]) -> None:
        """Apply rounds as they are committed, until cancelled. `hear` gets the latest position on arrival."""
        async with aclosing(follow(bus, self._store.position)) as journal:
            async for rounds in journal:
                hear(rounds[-1].position)
                for whole in rounds:
                    self._apply(whole)
                if self.save_is_due:
                    self._save()

    async def catch_up(self, bus: Bus, at_least: int) -> Position:
        """Read the journal to its present end, and return that end.

        Kafka shows a commit to readers a moment after confirming it, so wait for the offset `at_least`.
        """
        journal = journal_of(bus)
        while (end := (await bus.ends([journal]))[journal]) < at_least:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assembler = RoundAssembler(self._store.position)
        async with aclosing(read_into(assembler, bus)) as rounds:
            async for whole in rounds:
                self._apply(whole)
                if whole.seq - self._saved.seq >= _MOST_UNSAVED_ENTRIES and self._since_resting >= 0:
                    self._save()
        return replace(assembler.tip, offset=end)

    def _apply(self, whole: Round) -> None:
        self.history.note(whole.seq, whole.time, whole.decisions, self._store.apply(whole).ended)

    def note_decided(self, seq: int, decisions: Sequence[Decision], tip: Position) -> None:
        """The core has evolved the state by a round that is not committed yet."""
        self.history.note(seq, tip.time, decisions, self._store.advance(tip).ended)

    @property
    def save_is_due(self) -> bool:
        return self._since_resting >= SAVE_INTERVAL

    @property
    def _since_resting(self) -> int:
        return abs(self._store.position.time - self._saved.time) - self._store.rest * SECOND

    def save_committed(self, end: int) -> None:
        """Every decided round is committed, and the last ends at this offset."""
        self._store.advance(replace(self._store.position, offset=end))
        self._save()

    def _save(self) -> None:
        self.history.forget_old_answers(self._store.position.time)
        self._store.save()
        self._saved = self._store.position

    def close(self) -> None:
        self._store.close()

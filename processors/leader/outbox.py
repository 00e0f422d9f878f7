"""Committing rounds while later ones are decided."""

import asyncio

from paceline.events.bus.base import JournalWriter

# With this many entries queued the leader waits, and its inputs gather into larger rounds.
MAX_WAITING_ENTRIES = 4


class Outbox:
    """All the rounds that were decided during one commit share the next."""

    def __init__(self, writer: JournalWriter, end: int) -> None:
        self._writer = writer
        self._end = end
        self._waiting: list[bytes] = []
        self._committing = False
        self._changed = asyncio.Condition()

    async def commit_for_ever(self) -> None:
        while True:
            async with self._changed:
                self._committing = False
                self._changed.notify_all()
                await self._changed.wait_for(lambda: self._waiting)
                entries, self._waiting, self._committing = self._waiting, [], True
                self._changed.notify_all()
            self._end = await self._writer.append(entries)

    async def put(self, entries: list[bytes]) -> None:
        """Queue a round, and return once there is room for another."""
        async with self._changed:
            self._waiting += entries
            self._changed.notify_all()
            await self._changed.wait_for(lambda: len(self._waiting) < MAX_WAITING_ENTRIES)

    async def drain(self) -> int:
        """Wait until all is committed, and return the offset after the last entry."""
        async with self._changed:
            await self._changed.wait_for(lambda: not self._waiting and not self._committing)
        return self._end

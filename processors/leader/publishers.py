"""Reading the publishers' own request topics, which come and go while the leader runs."""

import asyncio
from collections.abc import Mapping
from typing import Self

import structlog

from paceline.events.bus.base import Bus, BusError, Reader, Record
from paceline.events.bus.topics import Partition
from paceline.events.journal import consumed_key

log = structlog.get_logger()

LOOK_SECONDS = 2.0
_PAUSE_AFTER_FAILURE = 0.2


class WithPublishers:
    """The cell's own input topics, and beside them the publishers'.

    Those have a reader of their own, so that a topic that is deleted or cannot be read never stops the leader.
    """

    def __init__(self, own: Reader, bus: Bus, consumed: Mapping[str, int]) -> None:
        self._own, self._bus = own, bus
        self._consumed = dict(consumed)
        self._partitions: list[Partition] = []
        self._batches: asyncio.Queue[list[Record]] = asyncio.Queue(1)
        self._from_own: asyncio.Task[list[Record]] | None = None
        self._from_publishers: asyncio.Task[list[Record]] | None = None
        self._complaints: set[str] = set()

    async def __aenter__(self) -> Self:
        self._following = asyncio.create_task(self._follow())
        return self

    async def __aexit__(self, *_: object) -> None:
        tasks = [task for task in (self._following, self._from_own, self._from_publishers) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def read(self, timeout: float | None, limit: int) -> list[Record]:
        """May return nothing before the timeout."""
        if self._following.done():
            self._following.result()
        timeout = LOOK_SECONDS if timeout is None else min(timeout, LOOK_SECONDS)
        if not (self._partitions or self._from_own or self._from_publishers):
            return await self._own.read(timeout, limit)
        own = self._from_own = self._from_own or asyncio.create_task(self._own.read(None, limit))
        theirs = self._from_publishers = self._from_publishers or asyncio.create_task(self._batches.get())
        await asyncio.wait([own, theirs], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        records: list[Record] = []
        if own.done():
            records, self._from_own = own.result(), None
        if theirs.done():
            records, self._from_publishers = records + theirs.result(), None
        return records

    async def _follow(self) -> None:
        while True:
            try:
                if partitions := await self._bus.publishers():
                    await self._read_until_changed(partitions)
                    continue
            except BusError as error:
                self._complain(error)
            await asyncio.sleep(LOOK_SECONDS)

    async def _read_until_changed(self, partitions: list[Partition]) -> None:
        starts = {each: self._consumed.get(consumed_key(*each), 0) for each in partitions}
        clock = asyncio.get_running_loop().time
        async with await self._bus.reader(starts) as reader:
            log.info("reading publishers' topics", topics=len({each.topic for each in partitions}))
            self._partitions, self._complaints = partitions, set()
            while True:
                look_at = clock() + LOOK_SECONDS
                while (left := look_at - clock()) > 0:
                    await self._pass_on(reader, left)
                if await self._bus.publishers() != partitions:
                    return

    async def _pass_on(self, reader: Reader, timeout: float) -> None:
        try:
            records = await reader.read(timeout)
        except BusError as error:  # about one topic: the next read brings the others' records
            self._complain(error)
            await asyncio.sleep(_PAUSE_AFTER_FAILURE)
            return
        if records:
            await self._batches.put(records)
            self._consumed |= {consumed_key(each.topic, each.partition): each.offset + 1 for each in records}

    def _complain(self, error: BusError) -> None:
        if str(error) not in self._complaints:
            self._complaints.add(str(error))
            log.warning("cannot read a publisher's topic", cause=str(error))

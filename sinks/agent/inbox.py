"""Reads a node's partition of the commands topic, as plans."""

from collections.abc import AsyncGenerator

from paceline.events.bus.base import Bus, Record
from paceline.events.bus.topics import Partition
from paceline.events.errors import PacelineError
from paceline.sinks.agent.saved_state import SavedState
from paceline.sinks.common.link import TAIL_RECORDS, decode_commands
from paceline.sinks.common.plan import Applied, Plan

_FULL_BATCH = 200


class Inbox:
    """`offset` is where to read on, once the latest plan is carried out."""

    def __init__(self, bus: Bus, node: str) -> None:
        self.offset = 0
        self._bus = bus
        self._node = node
        self._partition = Partition(bus.topics.commands, bus.topics.node_partition(node))
        self._former_cells: set[str] = set()

    async def backlog(self, saved: SavedState, boot: str) -> Plan:
        """The commands sent while the agent was away. If `saved` cannot say what has run, the plan starts nothing."""
        end = (await self._bus.ends([self._partition]))[self._partition]
        if saved.node == self._node and saved.offset > end:
            await self._refuse_earlier_copy(saved)
        if (saved.node, saved.boot) == (self._node, boot) and saved.applied.cell:
            # From one record early, which shows whether this is still the journal that the saved state knows.
            plan, cells = await self._fold(saved.applied, max(min(saved.offset, end) - 1, 0))
            if cells <= {saved.applied.cell}:
                return plan
        plan, _ = await self._fold(Applied(), max(end - TAIL_RECORDS, 0))
        plan.starts.clear()
        if not plan.applied.cell or (plan.applied.cell == saved.applied.cell and plan.applied.seq < saved.applied.seq):
            plan.applied = saved.applied
        return plan

    async def _refuse_earlier_copy(self, saved: SavedState) -> None:
        """A journal restored from an earlier copy would give new runs the numbers of runs that this node has had."""
        async with await self._bus.reader(
            {self._partition: saved.offset}
        ) as reader:  # opening it waits for a stale broker
            end = (await reader.ends())[self._partition]
        applied, tail = saved.applied, (await self._fold(Applied(), max(end - TAIL_RECORDS, 0)))[0].applied
        if tail.cell == applied.cell and tail.seq < applied.seq:
            raise PacelineError(
                f"The node {self._node} has carried out entry {applied.seq} of the journal, but its commands end at "
                f"{tail.seq}: the journal was put back from an earlier copy. Move the folder `agent` out of the data "
                "folder, keep any volumes that you need, and delete the rest."
            )

    async def follow(self, applied: Applied) -> AsyncGenerator[Plan, None]:
        async with await self._bus.reader({self._partition: self.offset}) as reader:
            while True:
                plan = Plan(self._node, applied)
                records = await reader.read(limit=_FULL_BATCH)
                self._add(plan, records)
                while len(records) == _FULL_BATCH:  # after an outage, see the whole backlog before acting on any
                    records = await reader.read(timeout=0.05, limit=_FULL_BATCH)
                    self._add(plan, records)
                applied = plan.applied
                yield plan

    async def _fold(self, applied: Applied, offset: int) -> tuple[Plan, set[str]]:
        """The plan of the records from `offset` to the end, and the cell ids in them."""
        plan = Plan(self._node, applied)
        cells: set[str] = set()
        self.offset = offset
        self._former_cells.clear()
        async with await self._bus.reader({self._partition: offset}) as reader:
            async for records in reader.read_to_end():
                cells |= self._add(plan, records)
        self._former_cells &= cells
        return plan, cells

    def _add(self, plan: Plan, records: list[Record]) -> set[str]:
        cells = set()
        for commands in filter(None, (decode_commands(record, "agent") for record in records)):
            cells.add(commands.cell)
            if commands.cell not in self._former_cells:
                if commands.cell != plan.applied.cell:
                    self._former_cells.add(plan.applied.cell)
                plan.add(commands)
        if records:
            self.offset = records[-1].offset + 1
        return cells

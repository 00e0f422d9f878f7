"""One epoch of a leader: a marker, then round after round."""

import time
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import structlog
from msgspec import Struct

from paceline.events.bus.base import Bus, JournalWriter
from paceline.events.decisions import Decision
from paceline.events.inputs import EpochStarted, Input, Wake
from paceline.events.journal import Position
from paceline.events.journal_writer import Chain
from paceline.events.specs import SECOND
from paceline.processors.cron_clock import CronClock
from paceline.processors.leader.clock import JournalClock
from paceline.processors.leader.inbox import Inbox
from paceline.processors.leader.intake import input_starts, to_input
from paceline.processors.leader.outbox import Outbox
from paceline.processors.leader.publishers import WithPublishers
from paceline.processors.leader.quarantine import Quarantine
from paceline.processors.leader.replica import Replica
from paceline.processors.leader.tasks import race
from paceline.processors.leader.watchdog import PATIENCE, in_thread, patiently
from paceline.processors.leader.witness import Witness
from paceline.projections.recall import Recall
from paceline.projections.state import State

log = structlog.get_logger()

_LONGEST_WAIT = 1.0  # seconds; the clock may be set, or the machine suspended, during a wait


class Decider(Protocol):
    """What the leader needs of the core."""

    def decide(self, seq: int, now: int, inputs: Sequence[Input], recall: Recall, /) -> list[Decision]: ...

    def next_wake(self) -> int | None: ...


class Host(Struct, frozen=True, kw_only=True):
    """A scheduler's name and all that it touches. The clock gives microseconds since 1970.

    `compute` runs the core off the event loop. On it, a round longer than the group's session would unseat
    each leader in turn, and never be committed. A round that outlasts `patience` seconds counts as a crash.
    """

    name: str
    bus: Bus
    clock: Callable[[], int]
    new_core: Callable[[State], Decider]
    compute: Callable[[Callable[[], Any]], Awaitable[Any]] = in_thread
    patience: int = PATIENCE
    witness: Witness = Witness()


class _RoundCrashedError(Exception):
    """The state is spoiled."""


class Epoch:
    """The replica runs ahead of the journal here. However the epoch ends, it must be dropped."""

    def __init__(self, host: Host, replica: Replica, tip: Position, quarantine: Quarantine) -> None:
        self._host = host
        self._replica = replica
        self._quarantine = quarantine
        self._chain = Chain(tip, new_cell_id=uuid.uuid4().hex)
        self._core: Decider
        self._cron = CronClock()
        self._now = JournalClock(host.clock, tip.time).now

    async def lead(self, writer: JournalWriter) -> int:
        """Returns only after a round has crashed, with the offset up to which the rounds before it are committed."""
        host, start = self._host, self._chain.tip
        self._core = await patiently(host.compute(lambda: host.new_core(self._replica.state)), host.patience)
        marker = await self._decide([Input(EpochStarted(leader=host.name))])
        outbox = Outbox(writer, await writer.append(marker, at=start.offset))
        log.info("leading", scheduler=host.name, epoch=start.epoch, seq=start.seq + 1)
        bus = host.bus
        async with (
            await bus.reader(input_starts(bus.topics, start)) as reader,
            WithPublishers(reader, bus, start.consumed) as source,
        ):
            inbox = Inbox(
                source, lambda record: to_input(record, bus.topics, start.cell_id, bus.has_logins), self._quarantine
            )
            await race(outbox.commit_for_ever(), self._decide_until_crash(inbox, outbox))
        return await outbox.drain()

    async def _decide_until_crash(self, inbox: Inbox, outbox: Outbox) -> None:
        while True:
            if self._replica.save_is_due:
                self._replica.save_committed(await outbox.drain())
            inputs = await self._next_inputs(inbox)
            try:
                await outbox.put(await self._decide(inputs))
            except _RoundCrashedError:
                await outbox.drain()
                return

    async def _next_inputs(self, inbox: Inbox) -> list[Input]:
        wake, state = self._core.next_wake(), self._replica.state
        while True:
            inbox.add_own(Input(tick) for tick in self._cron.due(state, self._now()))
            until = min((due for due in (wake, self._cron.next_time(state)) if due is not None), default=None)
            timeout = None if until is None else min(max(until - self._now(), 0) / SECOND, _LONGEST_WAIT)
            if inputs := await inbox.take(timeout):
                return inputs
            if wake is not None and wake <= self._now():
                return [Input(Wake())]

    async def _decide(self, inputs: list[Input]) -> list[bytes]:
        seq, now = self._chain.next_seq, self._now()
        recall = self._replica.recall.look_up(inputs)

        def decide_and_seal() -> tuple[list[Decision], list[bytes]]:
            decisions = self._core.decide(seq, now, inputs, recall)
            return decisions, self._chain.seal(now, inputs, decisions)

        began = time.perf_counter()
        try:
            decided: tuple[list[Decision], list[bytes]] = await patiently(
                self._host.compute(decide_and_seal), self._host.patience
            )
        except Exception as error:
            log.exception("a round crashed", seq=seq, inputs=len(inputs))
            self._host.witness.crashed()
            self._quarantine.blame(seq, inputs, error)
            raise _RoundCrashedError from error
        decisions, entries = decided
        self._host.witness.decided(self._replica.state, len(inputs), decisions, time.perf_counter() - began)
        self._replica.note_decided(seq, decisions, self._chain.tip)
        return entries

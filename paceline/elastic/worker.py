"""The worker around a training loop: it forms groups, hands out steps, and leaves when it is told to."""

import contextlib
import io
import logging
import math
import os
import signal
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NoReturn

import torch

from paceline.elastic.group import BrokenGroupError, Group
from paceline.elastic.membership import MembershipFile
from paceline.elastic.monitor import GroupMonitor
from paceline.elastic.rendezvous import Agreement, Rendezvous
from paceline.elastic.sampler import Sampler
from paceline.elastic.state import Checkpoints, Stateful, TrainingState
from paceline.elastic.status import NO_STATE, Status, StatusServer
from paceline.elastic.step import Step, Votes
from paceline.events.errors import PacelineError
from paceline.events.files import replacing

_STOPPED = 128 + signal.SIGTERM  # not 0, which would tell the scheduler that the training is complete
_RENDEZVOUS_POLL = 0.02
_PROGRESS_INTERVAL = 0.25
_COMPLAINT_INTERVAL = 30.0

log = logging.getLogger("paceline.elastic")


class Worker:
    """One process of a training job.

    `state` names all that must survive: the model, the optimizer, a learning rate scheduler.
    `batch_size` is that of the whole job. `checkpoints` is a folder that every node can reach.
    """

    def __init__(
        self,
        state: Mapping[str, Stateful],
        *,
        samples: int,
        batch_size: int,
        epochs: int,
        checkpoints: str | os.PathLike[str],
        checkpoint_every: float = 300.0,
        seed: int = 0,
        backend: str = "gloo",
    ) -> None:
        self.rank, self.size = 0, 0  # in the latest group
        self._sampler = Sampler(samples, batch_size, epochs, seed)
        self._state = TrainingState(state, self._sampler)
        self._membership = MembershipFile()
        self._checkpoints, self._checkpoint_every = Checkpoints(Path(checkpoints)), checkpoint_every
        self._backend = backend
        self._terminated = False
        self._saved_at, self._reported_at = time.monotonic(), -math.inf

    def steps(self) -> Iterator[Step]:
        """Each step that is left. It raises SystemExit in a worker that is stopped, or comes after the end."""
        with self._on_duty() as server:
            while self._state.steps < self._sampler.steps and (agreement := self._rendezvous(server)):
                monitor = GroupMonitor(self._membership, agreement.lineup, agreement.rank)
                try:
                    with contextlib.closing(Group(agreement, self._backend, monitor)) as group:
                        self._take_up_state(group)
                        yield from self._train(group, server)
                except BrokenGroupError as error:
                    log.warning("The group broke, and forms again: %s", error)
            if not self.size:
                log.warning("This worker has nothing to do: the training is complete.")
                raise SystemExit(0)

    @contextlib.contextmanager
    def _on_duty(self) -> Iterator[StatusServer]:
        def note_stop(*_: object) -> None:
            self._terminated = True

        before = signal.signal(signal.SIGTERM, note_stop)
        try:
            membership = self._membership.read()
            if not (me := membership.find(membership.run)):
                raise SystemExit(_STOPPED)
            with contextlib.closing(StatusServer(membership.uid, me)) as server:
                yield server
        finally:
            signal.signal(signal.SIGTERM, before)

    def _rendezvous(self, server: StatusServer) -> Agreement | None:
        """None if others have completed the training."""
        rendezvous, complain_at = Rendezvous(server, self._state.steps), time.monotonic() + _COMPLAINT_INTERVAL
        while True:
            membership = self._membership.read()
            if not rendezvous.has_promised:
                if membership.finished or self._checkpoints.latest() >= self._sampler.steps:
                    self._checkpoints.load(self._state)
                    return None
                if self._terminated or not membership.includes(membership.run):
                    self._leave(server, save=True)
            if agreement := rendezvous.advance(membership):
                return agreement
            if time.monotonic() > complain_at:
                log.warning("This worker is waiting for %s.", rendezvous.waits_for)
                complain_at += _COMPLAINT_INTERVAL
            time.sleep(_RENDEZVOUS_POLL)

    def _take_up_state(self, group: Group) -> None:
        state, source = self._state, group.lineup.source
        if group.rank == source:
            if state.steps == NO_STATE:
                self._checkpoints.load(state)
                state.steps = max(state.steps, 0)
            if group.size > 1:
                group.share(state.to_bytes(), source)
        elif source is not None:
            state.read(io.BytesIO(group.share(None, source)), f"The state of run {group.lineup.runs[source]}")

    def _train(self, group: Group, server: StatusServer) -> Iterator[Step]:
        """Until the training is complete, or the group must change."""
        state, total = self._state, self._sampler.steps
        log.info("Rank %d of %d, from step %d of %d.", group.rank, group.size, state.steps, total)
        while state.steps < total:
            self.rank, self.size = group.rank, group.size
            step = Step(state.steps, self._sampler, group, state.parameters(), lambda: self._terminated)
            yield step
            votes = _votes_of(step)
            state.steps += 1
            if group.rank == 0:
                self._record_progress()
            if votes.regroup and state.steps < total:
                if group.rank in votes.leavers:
                    self._leave(server, save=group.rank == votes.leavers[0] and not self._has_successor(group, votes))
                return
        self._complete(group)

    def _has_successor(self, group: Group, votes: Votes) -> bool:
        membership = self._membership.read()
        return any(membership.includes(run) and rank not in votes.leavers for rank, run in enumerate(group.lineup.runs))

    def _leave(self, server: StatusServer, *, save: bool) -> NoReturn:
        server.status = Status("leaving")
        if save:
            self._checkpoints.save(self._state)
        raise SystemExit(_STOPPED)

    def _complete(self, group: Group) -> None:
        """No worker ends before the last checkpoint is written, since that tells a late worker to exit."""
        if group.rank == 0:
            self._checkpoints.save(self._state)
        try:
            group.sum(torch.zeros(1))
        except BrokenGroupError:
            self._checkpoints.save(self._state)

    def _record_progress(self) -> None:
        now, path = time.monotonic(), os.environ.get("PACELINE_PROGRESS")
        if path and now - self._reported_at >= _PROGRESS_INTERVAL:
            self._reported_at = now
            # If this fails, the scheduler uses an estimate.
            with contextlib.suppress(OSError), replacing(Path(path), sync=False) as file:
                file.write(f"{self._state.steps / self._sampler.steps}\n".encode())
        if now - self._saved_at >= self._checkpoint_every:
            try:
                self._checkpoints.save(self._state)
            except PacelineError as error:
                log.warning("%s Training goes on.", error)
            self._saved_at = time.monotonic()


def _votes_of(step: Step) -> Votes:
    if step.outcome is None:
        raise PacelineError(f"Step {step.number} ended without average_gradients(). Every worker must call it once.")
    if isinstance(step.outcome, BrokenGroupError):
        raise step.outcome
    return step.outcome

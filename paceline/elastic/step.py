"""One step of training, and the averaging of its gradients."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch

from paceline.elastic.group import BrokenGroupError, Group
from paceline.elastic.sampler import Sampler
from paceline.events.errors import PacelineError


@dataclass(frozen=True)
class Votes:
    """What all workers learn in the same step, so that all act on it in the same step."""

    regroup: bool
    leavers: list[int]  # ranks


class Step:
    """`indices` are this worker's samples of the batch. `number` counts from 0, on through the epochs."""

    def __init__(
        self, number: int, sampler: Sampler, group: Group, parameters: list[torch.Tensor], leaving: Callable[[], bool]
    ) -> None:
        self.number = number
        self.epoch = number // sampler.steps_per_epoch
        self.indices = sampler.share(number, group.rank, group.size)
        self.loss = math.nan  # the mean over the whole batch, once `average_gradients` has been given each part's
        self.outcome: Votes | BrokenGroupError | None = None
        self._weight = len(self.indices) / sampler.batch_length(number)
        self._group, self._parameters, self._leaving = group, parameters, leaving

    def average_gradients(self, loss: torch.Tensor | float = math.nan) -> bool:
        """Turn the gradients of the mean loss over `indices` into those of the mean over the whole batch.

        False means that a worker died. The gradients are then dropped, and the step will come again.
        """
        if self.outcome is not None:
            raise PacelineError(f"average_gradients() was called twice in step {self.number}.")
        try:
            with torch.no_grad():
                self.outcome = self._exchange(float(loss))
        except BrokenGroupError as error:
            self.outcome = BrokenGroupError(*error.args)  # without the traceback, which keeps its connections open
            for parameter in self._parameters:
                parameter.grad = None
        return isinstance(self.outcome, Votes)

    def _exchange(self, loss: float) -> Votes:
        group, size = self._group, self._group.size
        leaving = [rank == group.rank and self._leaving() for rank in range(size)]
        counts = [self._contributes(parameter) for parameter in self._parameters]
        ballot = [loss * self._weight if self._weight else 0, group.monitor.must_regroup, *leaving, *counts]
        tally = torch.tensor(ballot, dtype=torch.float64)
        group.sum(tally)
        mean_loss, news, *rest = tally.tolist()
        alike: defaultdict[object, list[torch.Tensor]] = defaultdict(list)
        for parameter, used in zip(self._parameters, rest[size:], strict=True):
            if used:
                alike[parameter.device, parameter.dtype].append(parameter)
            else:
                parameter.grad = None
        for parameters in alike.values():
            self._average(parameters)
        self.loss = mean_loss
        leavers = [rank for rank in range(size) if rest[rank]]
        return Votes(regroup=bool(news or leavers), leavers=leavers)

    def _average(self, parameters: list[torch.Tensor]) -> None:
        parts = [each.grad.to_dense() if self._contributes(each) else torch.zeros_like(each) for each in parameters]
        flat = torch.cat([part.reshape(-1) for part in parts]).mul_(self._weight)
        self._group.sum(flat)
        for parameter, gradient in zip(parameters, flat.split([each.numel() for each in parameters]), strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(gradient.view_as(parameter))

    def _contributes(self, parameter: torch.Tensor) -> bool:
        """A batch smaller than the group leaves some workers a mean over nothing, which is not a number."""
        return bool(self.indices) and parameter.grad is not None

"""Which samples each step uses. That depends on the seed and the step alone, and never on the number of workers."""

import random
from dataclasses import dataclass

from paceline.events.errors import InputError

_ROUNDS = 6
_MIXER = 0x9E3779B97F4A7C15
_MASK = (1 << 64) - 1


@dataclass(frozen=True)
class Sampler:
    """Every sample once per epoch, in a new order each time. An epoch's last batch may be short."""

    samples: int
    batch_size: int
    epochs: int
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("samples", "batch_size", "epochs"):
            value = getattr(self, name)
            if not isinstance(value, int) or value < 1:
                raise InputError(f"`{name}` must be a whole number above 0, but is {value!r}.")

    @property
    def steps_per_epoch(self) -> int:
        return -(-self.samples // self.batch_size)

    @property
    def steps(self) -> int:
        return self.steps_per_epoch * self.epochs

    def batch_length(self, step: int) -> int:
        return len(self._places(step))

    def share(self, step: int, rank: int, size: int) -> list[int]:
        """One worker's part of a step's batch."""
        dice = random.Random(f"{self.seed} {step // self.steps_per_epoch}")
        keys = [dice.getrandbits(64) for _ in range(_ROUNDS)]
        return [_shuffled(place, self.samples, keys) for place in self._places(step)[rank::size]]

    def _places(self, step: int) -> range:
        first = step % self.steps_per_epoch * self.batch_size
        return range(first, min(first + self.batch_size, self.samples))


def _shuffled(place: int, count: int, keys: list[int]) -> int:
    """A Feistel permutation, applied until it lands in range. A newcomer thus has no list of samples to shuffle."""
    bits = (count.bit_length() + 1) // 2
    while True:
        left, right = divmod(place, 1 << bits)
        for key in keys:
            mixed = (right ^ key) * _MIXER & _MASK
            left, right = right, left ^ ((mixed ^ mixed >> 32) * _MIXER & _MASK) >> (64 - bits)
        place = left << bits | right
        if place < count:
            return place

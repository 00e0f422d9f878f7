"""Bin packing in several dimensions, by bin completion: a depth-first search that fills one bin after another.

A pattern is how many items of each size one bin takes. All sums are of integers, so every machine searches alike.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import Ints
from paceline.processors.core.fit.packing_bounds import Supply, count_fitting

MAX_PATTERNS = 2048  # for one bin; of more, an even sample is tried
PATTERNS_PER_STEP = 128
TOLERANCE = 1e-9
NO_LIMITS = np.zeros((0, 0), np.int64)


class Problem(NamedTuple):
    needs: Ints  # a row for each size of item, and a column for each dimension
    counts: Ints  # of each size
    free: Ints  # a row for each bin, in the order in which they are to be filled
    most: Ints  # by bin and size: how many fit if the bin takes nothing else
    supply: Supply
    domains: Ints = NO_LIMITS  # a row for each limit that bins share, with each bin's domain
    left: Ints = NO_LIMITS  # by limit and domain: how many items its bins may take together


@dataclass
class Budget:
    steps: int

    def spend(self, patterns: int) -> None:
        self.steps -= 1 + patterns // PATTERNS_PER_STEP


def pack(problem: Problem, budget: Budget, accepts: Callable[[int, Ints], bool] | None = None) -> Ints | None:
    """A pattern for each bin, or None if there is no packing or the budget ends first.

    `accepts` may refuse a bin a pattern that its dimensions allow.
    """
    return _Packer(problem, budget, accepts).run()


class _Packer:
    def __init__(self, problem: Problem, budget: Budget, accepts: Callable[[int, Ints], bool] | None) -> None:
        self._problem, self._budget, self._accepts = problem, budget, accepts
        self._left, self._limits = problem.left.copy(), np.arange(len(problem.left))
        self._last_bin = np.full_like(problem.left, -1)  # of each domain
        for row, domains in enumerate(problem.domains):
            np.maximum.at(self._last_bin[row], domains, np.arange(len(domains)))
        # A bin loses nothing by taking all that it can, unless that uses up a shared limit or may be refused.
        self._only_full = accepts is None and not len(problem.left)
        self._known: dict[bytes, tuple[Ints, bool]] = {}
        bins = len(problem.most)
        fitting = np.where(problem.most > 0, np.arange(bins)[:, None], bins)
        self._next_bin = np.minimum.accumulate(fitting[::-1])[::-1]  # from each bin on, the first that fits each size
        self._weights, by_bin = problem.supply
        later = np.cumsum(by_bin[::-1], axis=0, dtype=np.float64)[::-1]
        self._supply = np.vstack([later, np.zeros(later.shape[1])]) * (1 + TOLERANCE) + TOLERANCE  # from each bin on

    def run(self) -> Ints | None:
        chosen: list[tuple[int, Ints]] = []
        stack, seen = [self._choices(0, self._problem.counts)], set()
        while stack and self._budget.steps > 0:
            del chosen[len(stack) - 1 :]
            if (choice := next(stack[-1], None)) is None:
                stack.pop()
                continue
            index, pattern, rest = choice
            state = index, rest.tobytes(), len(self._left) and self._left[self._last_bin > index].tobytes()
            if state in seen or (self._accepts and not self._accepts(index, pattern)):
                continue
            seen.add(state)
            chosen.append((index, pattern))
            if not rest.any():
                patterns = np.zeros_like(self._problem.most)
                patterns[[index for index, _ in chosen]] = [pattern for _, pattern in chosen]
                return patterns
            stack.append(self._choices(index + 1, rest))
        return None

    def _choices(self, first: int, rest: Ints) -> Iterator[tuple[int, Ints, Ints]]:
        """The next bin that is of use, with each pattern and what it leaves. Those that load later bins least lead."""
        index = int(self._next_bin[first, rest > 0].min())
        patterns = np.minimum(self._patterns(index, rest), rest)
        self._budget.spend(len(patterns))
        after = rest - patterns
        load = after @ self._weights / self._supply[index + 1]
        possible = load.max(axis=1) <= 1
        if len(self._left):
            own = self._limits, self._problem.domains[:, index]
            later = (self._left * (self._last_bin >= index)).sum(axis=1).min()
            possible &= (patterns.sum(axis=1) <= self._left[own].min()) & (rest.sum() <= later)
        rows = np.flatnonzero(possible)
        strain = (load[rows] * load[rows] * (1 << 20)).astype(np.int64)
        for row in rows[np.argsort((strain * strain).sum(axis=1), kind="stable")].tolist():
            if len(self._left):
                self._left[own] -= patterns[row].sum()
            yield index, patterns[row], after[row]
            if len(self._left):
                self._left[own] += patterns[row].sum()

    def _patterns(self, index: int, rest: Ints) -> Ints:
        """Like bins share a list. One that is only a sample is made again for the items that are left."""
        free, most = self._problem.free[index], self._problem.most[index]
        for wanted in (most, np.minimum(most, rest)):
            key = free.tobytes() + wanted.tobytes()
            if key not in self._known:
                self._known[key] = self._list_patterns(free, wanted)
            patterns, complete = self._known[key]
            if complete:
                break
        return patterns

    def _list_patterns(self, free: Ints, most: Ints) -> tuple[Ints, bool]:
        needs, sizes = self._problem.needs, np.flatnonzero(most)
        if self._only_full and (most @ needs <= free).all():
            return most[None], True
        patterns, room, complete = np.zeros((1, len(most)), np.int64), free[None], True
        for size in sizes:
            self._budget.spend(len(patterns))
            taken = np.minimum(count_fitting(room, needs[size]), most[size])
            if size != sizes[-1] or not self._only_full:
                ends = np.cumsum(taken + 1)
                count = min(int(ends[-1]), MAX_PATTERNS)
                picks, complete = np.arange(count) * int(ends[-1]) // count, complete and count == ends[-1]
                rows = np.searchsorted(ends, picks, side="right")
                patterns, room, taken = patterns[rows], room[rows], ends[rows] - 1 - picks
            patterns[:, size], room = taken, room - taken[:, None] * needs[size]
        if self._only_full and complete:
            has_room = [(patterns[:, size] < most[size]) & (room >= needs[size]).all(axis=1) for size in sizes]
            patterns = patterns[~np.any(has_room, axis=0)]
        return patterns, complete

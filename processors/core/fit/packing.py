"""Bin packing in several dimensions, by bin completion: a depth-first search that fills one bin after another.

A pattern is how many items of each size one bin takes. All sums are of integers, so every machine searches alike.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paceline.processors.core.base.arrays import Ints

MAX_PATTERNS = 2048  # for one bin; of more, an even sample is tried
PATTERNS_PER_STEP = 128
ROUNDED_SIZES = 8  # for each dimension
TOLERANCE = 1e-9
NO_LIMITS = np.zeros((0, 0), np.int64)


class Problem(NamedTuple):
    needs: Ints  # a row for each size of item, and a column for each dimension
    counts: Ints  # of each size
    free: Ints  # a row for each bin, in the order in which they are to be filled
    most: Ints  # by bin and size: how many fit if the bin takes nothing else
    domains: Ints = NO_LIMITS  # a row for each limit that bins share, with each bin's domain
    left: Ints = NO_LIMITS  # by limit and domain: how many items its bins may take together


@dataclass
class Budget:
    steps: int

    def spend(self, patterns: int) -> None:
        self.steps -= 1 + patterns // PATTERNS_PER_STEP


def with_roundings(needs: Ints, free: Ints) -> tuple[Ints, Ints]:
    """Add dimensions that count in whole items. They show that 15 cores hold only one of 8 and 10, for example."""
    rounded = [
        (needs[:, column] // size, free[:, column] // size)
        for column, amounts in enumerate(needs.T.tolist())
        for size in sorted(set(amounts) - {0})[-ROUNDED_SIZES:]
    ]
    return np.column_stack([needs, *(each for each, _ in rounded)]), np.column_stack([free, *(f for _, f in rounded)])


def pack(problem: Problem, budget: Budget, accepts: Callable[[int, Ints], bool] | None = None) -> Ints | None:
    """A pattern for each of the first bins, or None if there is no packing or the budget ends first.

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
        sizes = len(problem.counts)
        weights = np.vstack([problem.needs.T, np.eye(sizes, dtype=np.int64), np.ones(sizes, np.int64)])
        self._weights = np.array(sorted(set(map(tuple, weights.tolist()))), np.int64).T

    def run(self) -> Ints | None:
        if not self._measure_supply():
            return None
        chosen: list[Ints] = []
        stack, seen = [self._choices(0, self._problem.counts)], set()
        while stack and self._budget.steps > 0:
            del chosen[len(stack) - 1 :]
            pattern, rest = next(stack[-1], (None, None))
            if pattern is None or rest is None:
                stack.pop()
                continue
            depth = len(stack)
            state = depth, rest.tobytes(), len(self._left) and self._left[self._last_bin >= depth].tobytes()
            if state in seen or (self._accepts and not self._accepts(depth - 1, pattern)):
                continue
            seen.add(state)
            chosen.append(pattern)
            if not rest.any():
                return np.array(chosen)
            stack.append(self._choices(depth, rest))
        return None

    def _measure_supply(self) -> bool:
        """For each bin and each way to weigh items, the most that the bins from there on can take."""
        problem, weights = self._problem, self._weights
        best: dict[bytes, Ints] = {}
        keys = [row.tobytes() for row in np.hstack([problem.free, problem.most])]
        for index, key in enumerate(keys):
            if key not in best:
                if self._budget.steps <= 0:
                    return False
                patterns = np.vstack([self._patterns(index, problem.counts), np.diag(problem.most[index])])
                best[key] = (patterns @ weights).max(axis=0)
        supply = np.array([*map(best.__getitem__, keys), np.zeros(weights.shape[1])], np.float64)
        self._supply = np.cumsum(supply[::-1], axis=0)[::-1] * (1 + TOLERANCE) + TOLERANCE
        return True

    def _choices(self, index: int, rest: Ints) -> Iterator[tuple[Ints, Ints]]:
        """A bin's patterns and the items that each leaves, those first that leave the later bins least loaded."""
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
            yield patterns[row], after[row]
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
            need, used = needs[size], needs[size] > 0
            taken = (room[:, used] // need[used]).min(axis=1, initial=most[size])
            if size != sizes[-1] or not self._only_full:
                ends = np.cumsum(taken + 1)
                count = min(int(ends[-1]), MAX_PATTERNS)
                picks, complete = np.arange(count) * int(ends[-1]) // count, complete and count == ends[-1]
                rows = np.searchsorted(ends, picks, side="right")
                patterns, room, taken = patterns[rows], room[rows], ends[rows] - 1 - picks
            patterns[:, size], room = taken, room - taken[:, None] * need
        if self._only_full and complete:
            has_room = [(patterns[:, size] < most[size]) & (room >= needs[size]).all(axis=1) for size in sizes]
            patterns = patterns[~np.any(has_room, axis=0)]
        return patterns, complete

"""A number for each instance of a job, stored so that a million alike cost no more than one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec import Struct


class Ranges(Struct, array_like=True, gc=False):
    """A list of integers, run-length encoded: `values[i]` holds up to `ends[i]`, and neighbours always differ.

    A list of one value is shared between jobs. So each change gives the result, which may be another object.
    """

    ends: list[int] = []
    values: list[int] = []

    @staticmethod
    @lru_cache(1 << 12)
    def of(value: int, length: int) -> "Ranges":
        return Ranges([length], [value]) if length else Ranges()

    def shared(self) -> "Ranges":
        return Ranges.of(self.values[0], self.ends[0]) if len(self.ends) == 1 else self

    def _own(self) -> "Ranges":
        return self if len(self.ends) > 1 else self.copy()

    def __len__(self) -> int:
        return self.ends[-1] if self.ends else 0

    def __contains__(self, value: int) -> bool:
        return value in self.values

    def __getitem__(self, index: int) -> int:
        return self.values[bisect_right(self.ends, index)]

    def copy(self) -> "Ranges":
        return Ranges(self.ends.copy(), self.values.copy())

    def where(self, value: int, first: int = 0, last: int | None = None) -> Iterator[range]:
        """The indexes from `first` up to `last` that hold the value, in order."""
        ends, values, at = self.ends, self.values, bisect_right(self.ends, first)
        last = len(self) if last is None else last
        for _ in range(values.count(value)):
            try:
                at = values.index(value, at)
            except ValueError:
                return
            if (start := max(first, ends[at - 1] if at else 0)) >= last:
                return
            yield range(start, min(ends[at], last))
            at += 1

    def count(self, value: int, first: int = 0, last: int | None = None) -> int:
        if value not in self.values:
            return 0
        if len(self.ends) == 1:
            return max(0, (self.ends[0] if last is None else min(last, self.ends[0])) - first)
        return sum(map(len, self.where(value, first, last)))

    def total(self) -> int:
        return sum(value * self.count(value) for value in {*self.values})

    def resize(self, length: int, value: int) -> "Ranges":
        """Cut it to this length, or pad it with the value."""
        own = self._own()
        ends, values = own.ends, own.values
        if length < len(self):
            kept = bisect_left(ends, length) + 1 if length else 0
            ends[kept - 1 if length else 0 :], values[kept:] = [length] if length else [], []
        elif length > len(self) and values[-1:] == [value]:
            ends[-1] = length
        elif length > len(self):
            ends.append(length)
            values.append(value)
        return own

    def fill(self, indexes: range, value: int) -> "Ranges":
        own = self._own()
        ends, values, first, last = own.ends, own.values, indexes.start, indexes.stop
        low, high = bisect_right(ends, first), bisect_left(ends, last)
        new_ends, new_values = [last], [value]
        if ends[high] > last and values[high] != value:
            new_ends.append(ends[high])
            new_values.append(values[high])
        elif ends[high] > last:
            new_ends[0] = ends[high]
        elif high + 1 < len(ends) and values[high + 1] == value:
            high += 1
            new_ends[0] = ends[high]
        if first > (ends[low - 1] if low else 0):
            if values[low] != value:
                new_ends.insert(0, first)
                new_values.insert(0, values[low])
        elif low and values[low - 1] == value:
            low -= 1
        ends[low : high + 1], values[low : high + 1] = new_ends, new_values
        return own

    def set(self, indexes: list[int], value: int) -> "Ranges":
        """No index may come twice, here or in `increment`."""
        if self.ends == [len(indexes)]:  # all of them, as for most jobs
            return Ranges.of(value, len(indexes))
        result = self
        for each in _consecutive(indexes):
            result = result.fill(each, value)
        return result

    def increment(self, indexes: list[int]) -> tuple["Ranges", list[int]]:
        """Add one at each of these indexes. It also gives the new values, in the same order."""
        if self.ends == [len(indexes)]:
            result = Ranges.of(self.values[0] + 1, len(indexes))
            return result, result.values * len(indexes)
        result, found = self, list[int]()
        for each in _consecutive(indexes):
            first = each.start
            while first < each.stop:
                at = bisect_right(result.ends, first)
                alike, value = range(first, min(result.ends[at], each.stop)), result.values[at] + 1
                result = result.fill(alike, value)
                found += [value] * len(alike)
                first = alike.stop
        return result, found


def _consecutive(indexes: Iterable[int]) -> list[range]:
    found, first, last = [], 0, 0
    for index in indexes:
        if index != last:
            if last > first:
                found.append(range(first, last))
            first = index
        last = index + 1
    return [*found, range(first, last)] if last > first else found

"""A number for each instance of a job, stored so that a million alike cost no more than one."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from msgspec import Struct


class Ranges(Struct, array_like=True, gc=False):
    """A list of integers, run-length encoded: `values[i]` holds up to `ends[i]`, and neighbours always differ."""

    ends: list[int] = []
    values: list[int] = []

    @classmethod
    def of(cls, value: int, length: int) -> "Ranges":
        return cls([length], [value]) if length else cls()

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

    def resize(self, length: int, value: int) -> None:
        """Cut it to this length, or pad it with the value."""
        ends, values = self.ends, self.values
        if length < len(self):
            kept = bisect_left(ends, length) + 1 if length else 0
            ends[kept - 1 if length else 0 :], values[kept:] = [length] if length else [], []
        elif length > len(self) and values[-1:] == [value]:
            ends[-1] = length
        elif length > len(self):
            ends.append(length)
            values.append(value)

    def fill(self, indexes: range, value: int) -> None:
        ends, values, first, last = self.ends, self.values, indexes.start, indexes.stop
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

    def set(self, indexes: list[int], value: int) -> None:
        """No index may come twice, here or in `increment`."""
        if self.ends == [len(indexes)]:  # all of them, as for most jobs
            self.values[0] = value
            return
        for each in _consecutive(indexes):
            self.fill(each, value)

    def increment(self, indexes: list[int]) -> list[int]:
        """Add one at each of these indexes, and give the new values in the same order."""
        if self.ends == [len(indexes)]:
            self.values[0] += 1
            return self.values * len(indexes)
        found: list[int] = []
        for each in _consecutive(indexes):
            first = each.start
            while first < each.stop:
                at = bisect_right(self.ends, first)
                alike, value = range(first, min(self.ends[at], each.stop)), self.values[at] + 1
                self.fill(alike, value)
                found += [value] * len(alike)
                first = alike.stop
        return found


def _consecutive(indexes: Iterable[int]) -> list[range]:
    found, first, last = [], 0, 0
    for index in indexes:
        if index != last:
            if last > first:
                found.append(range(first, last))
            first = index
        last = index + 1
    return [*found, range(first, last)] if last > first else found

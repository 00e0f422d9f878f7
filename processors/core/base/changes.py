"""The change log. Writers record facts, and each reader has a cursor of its own, so none hides news from another."""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

from paceline.projections.state import Job

T = TypeVar("T")


class Freed(Struct, frozen=True, gc=False):
    """Resources on these nodes, or with no nodes only quota, are free or soon will be."""

    nodes: Sequence[int]
    idle: bool = False  # they are free now, and no training policy gave them up itself


class Topic(Generic[T]):
    def __init__(self) -> None:
        self.count = 0  # of all the changes ever recorded
        self.recent: list[T] = []  # those that some cursor has yet to read
        self.cursors: list[Cursor[T]] = []

    def record(self, change: T) -> None:
        self.count += 1
        self.recent.append(change)

    def follow(self) -> "Cursor[T]":
        self.cursors.append(Cursor(self))
        return self.cursors[-1]


class Cursor(Generic[T]):
    def __init__(self, topic: Topic[T]) -> None:
        self._topic, self.position = topic, topic.count

    def peek(self) -> list[T]:
        topic = self._topic
        return topic.recent[self.position - topic.count :] if self.position < topic.count else []

    def read(self) -> list[T]:
        news, self.position = self.peek(), self._topic.count
        return news


class ChangeLog:
    def __init__(self) -> None:
        self.jobs = Topic[Job]()  # something about the job changed, or about a job that it must be near or away from
        self.nodes = Topic[str]()  # the node joined, changed, was lost or drains
        self.pools = Topic[None]()  # a pool or a setting changed
        self.freed = Topic[Freed]()
        self.measured = Topic[None]()  # nodes reported their usage
        self.training = Topic[str]()  # a training job of this pool changed, other than by its policy's decision
        self.displaced = Topic[Job]()  # the job lost its reservation or nomination, because a node changed
        self._topics: list[Topic[Any]] = list(vars(self).values())
        self.workload = 0  # how often a job, node or pool came, went or changed size, or a run succeeded

    @property
    def version(self) -> int:
        """It grows with every change that could alter an entitlement or the outcome of a preemption attempt."""
        return 1 + self.jobs.count + self.nodes.count + self.pools.count

    def trim(self) -> None:
        """Forget what every cursor has read."""
        for topic in self._topics:
            if topic.recent:
                slowest = min([cursor.position for cursor in topic.cursors], default=topic.count)
                del topic.recent[: len(topic.recent) - (topic.count - slowest)]

    def skip(self) -> None:
        """Move every cursor to the end."""
        for topic in self._topics:
            for cursor in topic.cursors:
                cursor.read()

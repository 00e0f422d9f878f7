"""When each job or node next needs looking at."""

from heapq import heapify, heappop, heappush

from paceline.processors.core.base.arrays import NEVER


class Timers:
    """One time for each job. The heap may hold earlier settings, which are passed over."""

    def __init__(self) -> None:
        self._due: dict[int, int] = {}
        self._heap: list[tuple[int, int]] = []

    def set(self, job: int, time: int) -> None:
        if time == NEVER:
            self._due.pop(job, None)
        elif self._due.get(job) != time:
            self._due[job] = time
            heappush(self._heap, (time, job))
            if len(self._heap) > 2 * len(self._due) + 64:
                self._heap = [(time, job) for job, time in self._due.items()]
                heapify(self._heap)

    def earliest(self) -> int:
        heap = self._heap
        while heap and self._due.get(heap[0][1]) != heap[0][0]:
            heappop(heap)
        return heap[0][0] if heap else NEVER

    def take_due(self, now: int) -> list[int]:
        due = []
        while self.earliest() <= now:
            job = heappop(self._heap)[1]
            del self._due[job]
            due.append(job)
        return due

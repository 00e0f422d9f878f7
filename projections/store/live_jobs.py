"""The jobs that are live, now or at a past moment, one at a time."""

import asyncio
import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import islice

from paceline.projections.state import Job, State
from paceline.projections.store.keyframes import Keyframe

READ_AT_A_TIME = 1000
_JOBS_PER_PROBE = 100  # to try a number takes longer than to list several


class LiveJobs:
    """Those of a state, and those that its keyframe left out of it."""

    def __init__(self, state: State, keyframe: Keyframe | None = None) -> None:
        self._state, self._keyframe = state, keyframe

    @property
    def is_whole(self) -> bool:
        return self._keyframe is None

    def __contains__(self, number: int) -> bool:
        return number in self._state.jobs or self.is_left_out(number)

    def is_left_out(self, number: int) -> bool:
        return self._keyframe is not None and self._keyframe.leaves_out(number)

    def get(self, number: int) -> Job | None:
        if self._keyframe and self._keyframe.leaves_out(number):
            return self._keyframe.read([number])[0]
        return self._state.jobs.get(number)

    def in_order(self, after: int | None, newest_first: bool) -> Iterator[Job]:
        """From beyond the number `after`. Read them before the next round."""
        numbers = self._numbers(after, newest_first)
        if not self._keyframe:
            return map(self._state.jobs.__getitem__, numbers)
        numbers = heapq.merge(numbers, self._keyframe.left_out(after, newest_first), reverse=newest_first)
        return filter(None, map(self.get, numbers))

    async def whole_state(self) -> State:
        """It gives way to other tasks as it reads."""
        state, keyframe = self._state, self._keyframe
        if keyframe is None:
            return state
        jobs, numbers = list(state.jobs.values()), keyframe.left_out()
        while some := keyframe.read(islice(numbers, READ_AT_A_TIME)):
            jobs += some
            await asyncio.sleep(0)
        return State.restore(state.cell, jobs, state.nodes.values(), state.pools.values())

    def _numbers(self, after: int | None, newest_first: bool) -> Iterator[int]:
        """Numbers are tried in turn while they are dense, so that a page does not cost a list of them all."""
        jobs = self._state.jobs
        if not jobs:
            return
        first, last, misses = next(iter(jobs)), next(reversed(jobs)), len(jobs) // _JOBS_PER_PROBE
        if newest_first:
            probed = range(last if after is None else min(last, after - 1), first - 1, -1)
        else:
            probed = range(max(first, (after or 0) + 1), last + 1)
        for number in probed:
            if number in jobs:
                yield number
            elif (misses := misses - 1) < 0:
                every = list(jobs)
                yield from (
                    every[: bisect_left(every, number)][::-1] if newest_first else every[bisect_right(every, number) :]
                )
                return

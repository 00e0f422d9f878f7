"""Waiting for the journal's answers to requests that are being published."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from paceline.events.decisions import Answered
from paceline.events.journal import Round


class Answers:
    """An id may be sent again, with any content, so an answer is known by the offset of its request."""

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.by_offset: dict[int, tuple[int, Answered]] = {}
        self.grown = asyncio.Event()

    async def at(self, offsets: Sequence[int]) -> list[tuple[int, Answered]]:
        """Each answer with its round."""
        for offset in offsets:
            while offset not in self.by_offset:
                self.grown.clear()
                await self.grown.wait()
        return list(map(self.by_offset.__getitem__, offsets))


class AwaitedAnswers:
    def __init__(self) -> None:
        self._by_request: dict[tuple[str, str], tuple[Answers, ...]] = {}

    @contextmanager
    def to(self, topic: str, principal: str, ids: Sequence[str]) -> Iterator[Answers]:
        """Enter this before publishing, since an answer can come before its request's offset is known."""
        answers, keys, awaited = Answers(topic), {(principal, each) for each in ids}, self._by_request
        for key in keys:
            awaited[key] = (*awaited.get(key, ()), answers)
        try:
            yield answers
        finally:
            for key in keys:
                if len(waiting := awaited.pop(key)) > 1:
                    awaited[key] = tuple(each for each in waiting if each is not answers)

    def see(self, whole: Round) -> None:
        for origin, answer in whole.answers() if self._by_request else ():
            for answers in self._by_request.get((origin.principal, answer.request), ()):
                if origin.topic == answers.topic:
                    answers.by_offset[origin.offset] = whole.seq, answer
                    answers.grown.set()

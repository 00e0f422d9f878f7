"""Dispatchers taking turns at the outcomes."""

import json
from contextlib import aclosing

from paceline.events.outcomes import Outcome
from paceline.processors.dispatch import outcome_publisher
from paceline.processors.dispatch.outcome_publisher import OutcomePublisher
from paceline.processors.dispatch.sent import already_sent
from tests.support.journals import values_of


def news(*seqs):
    return {seq: [Outcome(seq=seq, request=name, job=name, state="pending") for name in "ab"] for seq in seqs}


async def test_the_second_of_two_falls_silent_and_takes_over_when_the_first_stops(bus, monkeypatch):
    monkeypatch.setattr(outcome_publisher, "TURN_TIMEOUT", 60)
    async with (
        aclosing(OutcomePublisher(bus, await already_sent(bus))) as first,
        aclosing(OutcomePublisher(bus, await already_sent(bus))) as second,
    ):
        for seq in (1, 2, 3):
            await first.publish("cell", news(seq))
            await second.publish("cell", news(seq))
        monkeypatch.setattr(outcome_publisher, "TURN_TIMEOUT", 0.05)
        await second.publish("cell", news(4))
        monkeypatch.setattr(outcome_publisher, "TURN_TIMEOUT", 600)  # it speaks now, so it waits for nobody
        await second.publish("cell", news(5, 6))
        await first.publish("cell", news(4))  # back from a pause, and out of date
        await first.publish("cell", news(5, 6))
    seqs = [json.loads(value)["seq"] for value in await values_of(bus, bus.topics.outcomes)]
    assert seqs[::2] == seqs[1::2] == [1, 1, 2, 3, 4, 5, 6, 4]
